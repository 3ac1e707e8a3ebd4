// Package gitlab is the part of GitLab's API that makes, checks and removes runners.
// Each call is one attempt, and its error is marked for the retry policy.
package gitlab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"bootagent/internal/retry"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// maxAnswer is far above a page of runners.
const maxAnswer = 4 << 20

// Client talks to one GitLab instance.
type Client struct {
	http *http.Client
	api  string
}

// New returns a Client for the instance at url, as in https://gitlab.example.com.
func New(client *http.Client, url string) *Client {
	direct := *client
	// A redirect would turn a POST into a GET, or carry a token to another host.
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{http: &direct, api: strings.TrimRight(url, "/") + "/api/v4"}
}

type request struct {
	method, route string
	accessToken   secrets.Value
	body          any
}

func (c *Client) do(ctx context.Context, r request, answer any) error {
	var body []byte
	if r.body != nil {
		body, _ = json.Marshal(r.body) // Plain structs and maps.
	}
	sent, err := http.NewRequestWithContext(ctx, r.method, c.api+r.route, bytes.NewReader(body))
	if err != nil {
		return errors.New("the GitLab URL is not valid")
	}
	sent.Header.Set("Content-Type", "application/json")
	if !r.accessToken.IsEmpty() {
		sent.Header.Set("Private-Token", r.accessToken.Reveal())
	}
	response, err := web.Do(c.http, sent)
	if code := web.StatusCode(err); code/100 == 3 {
		return fmt.Errorf("%w; set url to the address that GitLab redirects to", err)
	} else if isForbidden(err) && !isFromAPI(err) {
		// Taken for a dead token, it would cost the only copy of a good one.
		return retry.Transient(fmt.Errorf("%w, but not from GitLab's API; does a firewall, a proxy or a ban keep this VM out?", err))
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	switch {
	case err != nil:
		return retry.Transient(fmt.Errorf("%s %s: %w", r.method, web.SafeURL(sent.URL), err))
	case answer == nil || string(bytes.TrimSpace(content)) == "200": // All that old servers say to a verify.
		return nil
	case json.Unmarshal(content, answer) != nil:
		return retry.Transient(fmt.Errorf("%s %s: the answer is not GitLab's JSON; is a proxy or a sign-in page in the way?", r.method, web.SafeURL(sent.URL)))
	}
	return nil
}

// isForbidden tells GitLab's refusal from a rate limit, which can be a 403 too.
func isForbidden(err error) bool {
	return web.StatusCode(err) == http.StatusForbidden && !retry.IsTransient(err)
}

// isFromAPI reports a failure in JSON. Whatever stands in front of the API refuses with a page or with text.
func isFromAPI(err error) bool {
	status, ok := errors.AsType[*web.StatusError](err)
	return ok && strings.HasPrefix(status.ContentType, "application/json")
}
