package gitlab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"bootagent/internal/retry"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// Options are a runner's settings on the server.
type Options struct {
	Description     string   `json:"description"`
	MaintenanceNote string   `json:"maintenance_note"`
	Tags            []string `json:"tag_list"`
	RunUntagged     bool     `json:"run_untagged"`
	Locked          bool     `json:"locked"`
	Paused          bool     `json:"paused"`
	AccessLevel     string   `json:"access_level,omitempty"`
	// MaximumTimeout is in seconds; nil sets no limit.
	MaximumTimeout *int `json:"maximum_timeout"`
}

// Scope is whom a runner serves: a group, a project, or with neither the whole instance.
type Scope struct {
	GroupID   int `json:"group_id,omitempty"`
	ProjectID int `json:"project_id,omitempty"`
}

func (s Scope) runnerType() string {
	switch {
	case s.GroupID != 0:
		return "group_type"
	case s.ProjectID != 0:
		return "project_type"
	}
	return "instance_type"
}

// Create makes a runner with a personal, group or project access token.
func (c *Client) Create(ctx context.Context, accessToken secrets.Value, scope Scope, options Options) (Runner, error) {
	body := struct {
		Type string `json:"runner_type"`
		Scope
		Options
	}{scope.runnerType(), scope, options}
	return c.create(ctx, request{method: http.MethodPost, route: "/user/runners", accessToken: accessToken, body: body}, map[int]string{
		http.StatusBadRequest:   "check group_id or project_id, the tags and maximum_timeout",
		http.StatusUnauthorized: "access_token is wrong, expired or revoked",
		http.StatusForbidden:    "access_token needs the create_runner scope, and its user must be an administrator for an instance runner, an Owner of the group or a Maintainer of the project",
		http.StatusNotFound:     "check url, and group_id or project_id; access_token needs GitLab 16 or later",
	})
}

// Register makes a runner with a legacy registration token.
func (c *Client) Register(ctx context.Context, registrationToken secrets.Value, options Options) (Runner, error) {
	body := struct {
		Token string `json:"token"`
		Options
	}{registrationToken.Reveal(), options}
	return c.create(ctx, request{method: http.MethodPost, route: "/runners", body: body}, map[int]string{
		http.StatusBadRequest: "check the tags and maximum_timeout",
		http.StatusForbidden:  "registration_token is wrong or was reset; a token that starts with glrt- goes under token",
		http.StatusGone:       "this GitLab has turned registration tokens off; use the runner creation workflow: set access_token to a token with the create_runner scope, or create the runner in GitLab and set token",
	})
}

func (c *Client) create(ctx context.Context, r request, advice map[int]string) (Runner, error) {
	var made details
	err := c.do(ctx, r, &made)
	if hint, known := advice[web.StatusCode(err)]; known && !retry.IsTransient(err) {
		return Runner{}, fmt.Errorf("create the runner: %w; %s", err, hint)
	} else if err != nil {
		return Runner{}, fmt.Errorf("create the runner: %w", err)
	}
	if made.Token == "" {
		return Runner{}, errors.New("create the runner: the answer holds no token; check that url names a GitLab instance")
	}
	return Runner{ID: made.ID, Token: secrets.New(made.Token), ExpiresAt: made.ExpiresAt}, nil
}

// MayHaveCreated reports whether GitLab may have acted on a Create or Register that failed with err.
func MayHaveCreated(err error) bool {
	if failed, ok := errors.AsType[*net.OpError](err); ok && (failed.Op == "dial" || failed.Op == "proxyconnect") {
		return false
	}
	code := web.StatusCode(err)
	return code == 0 || code >= 500
}
