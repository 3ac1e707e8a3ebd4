// Package github is the part of GitHub's API that makes, finds and removes Actions runners, and the
// formats in which a registration is handed to one. Each call is one attempt, and its error is marked
// for the retry policy.
package github

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"bootagent/internal/retry"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

const (
	// maxAnswer is far above a page of runners.
	maxAnswer = 4 << 20
	// unstatedLimit is the wait that GitHub asks for after a rate limit that names none.
	unstatedLimit = time.Minute
)

// Credentials are a personal token or an App.
type Credentials struct {
	Token secrets.Value
	App   *App
}

// Client manages the runners of one scope. It is not safe for concurrent use.
type Client struct {
	http  *http.Client
	scope Scope
	Credentials
	// renewAt is when an App's Token, which is that of its installation, is due.
	renewAt time.Time
	// skew is how far the server's clock is ahead of ours.
	skew time.Duration
}

// New returns a Client that has sent nothing yet.
func New(client *http.Client, scope Scope, credentials Credentials) *Client {
	direct := *client
	// A redirect would turn a POST into a GET, or carry a token to another host.
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{http: &direct, scope: scope, Credentials: credentials}
}

// call sends a request about the scope's runners.
func (c *Client) call(ctx context.Context, method, route string, body, answer any) error {
	isReused := time.Now().Before(c.renewAt)
	if err := c.signIn(ctx); err != nil {
		return err
	}
	err := c.send(ctx, c.Token, method, c.scope.route()+"/actions"+route, body, answer)
	switch code := web.StatusCode(err); {
	case code == http.StatusUnauthorized && isReused:
		c.renewAt = time.Time{}
		return retry.Transient(err)
	case code == http.StatusUnauthorized:
		return fmt.Errorf("%w; the token is wrong, revoked or expired", err)
	case (code == http.StatusForbidden || code == http.StatusNotFound) && !retry.IsTransient(err):
		permission, classic := c.scope.rights()
		if permission != "" {
			classic += ", and an App or a fine-grained token write access to " + permission
		}
		return fmt.Errorf("%w; check url, and the rights: a classic token needs the scope %s", err, classic)
	}
	return err
}

func (c *Client) send(ctx context.Context, bearer secrets.Value, method, route string, body, answer any) error {
	var encoded []byte
	if body != nil {
		encoded, _ = json.Marshal(body) // Plain structs and maps.
	}
	request, err := http.NewRequestWithContext(ctx, method, c.scope.API+route, bytes.NewReader(encoded))
	if err != nil {
		return errors.New("the GitHub URL is not valid")
	}
	request.Header.Set("Authorization", "Bearer "+bearer.Reveal())
	request.Header.Set("Accept", "application/vnd.github+json")
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-GitHub-Api-Version", "2022-11-28")
	response, err := c.http.Do(request)
	if err == nil {
		err = c.read(response, bearer, answer)
		_ = response.Body.Close()
	} else {
		err = errors.Unwrap(err) // It repeats the URL.
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", method, web.SafeURL(request.URL), err)
	}
	return nil
}

func (c *Client) read(response *http.Response, bearer secrets.Value, answer any) error {
	if now, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.skew = time.Until(now)
	}
	content, readErr := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	err := web.CheckStatus(response)
	if err == nil {
		if readErr == nil && answer != nil && json.Unmarshal(content, answer) != nil {
			readErr = errors.New("the answer is not GitHub's JSON; is a proxy or a sign-in page in the way?")
		}
		return retry.Transient(readErr)
	}
	var refusal struct{ Message string }
	if json.Unmarshal(content, &refusal) == nil && refusal.Message != "" {
		err = fmt.Errorf("%w: %.200q", err, strings.ReplaceAll(refusal.Message, bearer.Reveal(), secrets.Redacted))
	}
	code := response.StatusCode
	isLimit := code == http.StatusTooManyRequests || code == http.StatusForbidden && strings.Contains(strings.ToLower(refusal.Message), "rate limit")
	switch {
	case code/100 == 3:
		return fmt.Errorf("%w; it was renamed or moved, so set url to its present address", err)
	case isLimit && retry.Delay(err) == 0:
		return retry.After(fmt.Errorf("%w, rate limited for %s", err, unstatedLimit), unstatedLimit)
	}
	return err
}
