package gitlab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// ErrDeadToken reports an authentication token that GitLab does not know: wrong, expired, or of a deleted runner.
var ErrDeadToken = errors.New("GitLab refuses the runner token")

// Runner is a runner with its authentication token.
type Runner struct {
	// ID is zero from servers too old to give it.
	ID    int64
	Token secrets.Value
	// ExpiresAt is zero for a token that does not expire.
	ExpiresAt time.Time
}

type details struct {
	ID        int64     `json:"id"`
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"token_expires_at"`
}

// Verify checks an authentication token. It sends no system id: GitLab would make the VM's manager
// record from this request, without the runner's features, and keep it so for most of an hour.
func (c *Client) Verify(ctx context.Context, token secrets.Value) (Runner, error) {
	var found details
	err := c.do(ctx, request{method: http.MethodPost, route: "/runners/verify", body: map[string]string{"token": token.Reveal()}}, &found)
	switch {
	case isForbidden(err):
		return Runner{}, fmt.Errorf("%w (%w)", ErrDeadToken, err)
	case web.StatusCode(err) == http.StatusUnprocessableEntity:
		return Runner{}, fmt.Errorf("%w: the runner has lost its group or project; delete it in GitLab", err)
	case err != nil:
		return Runner{}, fmt.Errorf("verify the runner token: %w", err)
	}
	return Runner{ID: found.ID, Token: token, ExpiresAt: found.ExpiresAt}, nil
}

// Delete removes the runner for every machine that uses its token. One that is gone already is no error.
func (c *Client) Delete(ctx context.Context, token secrets.Value) error {
	err := c.do(ctx, request{method: http.MethodDelete, route: "/runners", body: map[string]string{"token": token.Reveal()}}, nil)
	if err == nil || isForbidden(err) {
		return nil
	}
	return fmt.Errorf("delete the runner: %w", err)
}

// DeleteManager removes one machine from a runner, which lives on. One that is gone already is no error.
func (c *Client) DeleteManager(ctx context.Context, token secrets.Value, systemID string) error {
	body := map[string]string{"token": token.Reveal(), "system_id": systemID}
	err := c.do(ctx, request{method: http.MethodDelete, route: "/runners/managers", body: body}, nil)
	if err == nil || isForbidden(err) || web.StatusCode(err) == http.StatusNotFound {
		return nil
	}
	return fmt.Errorf("remove this machine from the runner: %w", err)
}
