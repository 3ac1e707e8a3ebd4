package gitlab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"bootagent/internal/forge"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// ErrCannotManage reports an access token that may create runners, but not list, change or delete them.
var ErrCannotManage = errors.New("access_token lacks the manage_runner scope")

// Update sets the options of a runner.
func (c *Client) Update(ctx context.Context, accessToken secrets.Value, id int64, options Options) error {
	return c.manage(ctx, request{method: http.MethodPut, route: fmt.Sprint("/runners/", id), accessToken: accessToken, body: options}, nil)
}

// DeleteUnused deletes the runners that have never connected, have this description, and whose
// maintenance note holds mark. It returns how many there were.
func (c *Client) DeleteUnused(ctx context.Context, accessToken secrets.Value, scope Scope, description, mark string) (deleted int, _ error) {
	candidates, err := c.unused(ctx, accessToken, scope, description)
	if err != nil {
		return 0, err
	}
	for _, id := range candidates {
		var runner struct {
			Note string `json:"maintenance_note"`
		}
		route := fmt.Sprint("/runners/", id)
		err := c.manage(ctx, request{method: http.MethodGet, route: route, accessToken: accessToken}, &runner)
		if err == nil && strings.Contains(runner.Note, mark) {
			err = c.manage(ctx, request{method: http.MethodDelete, route: route, accessToken: accessToken}, nil)
			deleted++
		}
		if err != nil && web.StatusCode(err) != http.StatusNotFound {
			return deleted, err
		}
	}
	return deleted, nil
}

func (c *Client) unused(ctx context.Context, accessToken secrets.Value, scope Scope, description string) (ids []int64, _ error) {
	list := "/runners/all"
	if scope.GroupID != 0 {
		list = fmt.Sprintf("/groups/%d/runners", scope.GroupID)
	} else if scope.ProjectID != 0 {
		list = fmt.Sprintf("/projects/%d/runners", scope.ProjectID)
	}
	for page := 1; ; page++ {
		var runners []struct {
			ID          int64  `json:"id"`
			Description string `json:"description"`
		}
		route := fmt.Sprintf("%s?type=%s&status=never_contacted&per_page=%d&page=%d", list, scope.runnerType(), forge.PageSize, page)
		if err := c.manage(ctx, request{method: http.MethodGet, route: route, accessToken: accessToken}, &runners); err != nil {
			return nil, err
		}
		for _, runner := range runners {
			if runner.Description == description {
				ids = append(ids, runner.ID)
			}
		}
		if len(runners) < forge.PageSize {
			return ids, nil
		}
	}
}

func (c *Client) manage(ctx context.Context, r request, answer any) error {
	err := c.do(ctx, r, answer)
	if isForbidden(err) {
		return fmt.Errorf("%w (%w)", ErrCannotManage, err)
	}
	return err
}
