// Package forge is what the clients of GitLab and GitHub share: one attempt at a call of a JSON API.
package forge

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"bootagent/internal/retry"
	"bootagent/internal/web"
)

const (
	// PageSize is the most that either API lists at once.
	PageSize = 100
	// maxAnswer is far above such a page.
	maxAnswer = 4 << 20
)

// API is a server's REST API.
type API struct {
	// Name is the product's, for messages.
	Name, URL string
	HTTP      *http.Client
}

// Request is one call. Body, if set, is sent as JSON.
type Request struct {
	Method, Route string
	Header        map[string]string
	Body          any
}

// Reply is what the server sent, whatever its status. It is empty if none came.
type Reply struct {
	Header  http.Header
	Content []byte
}

// Call decodes a success into answer, unless that is nil. Its error is marked for the retry policy,
// and holds no part of the reply.
func (a API) Call(ctx context.Context, r Request, answer any) (Reply, error) {
	var body []byte
	if r.Body != nil {
		body, _ = json.Marshal(r.Body) // Plain structs and maps.
	}
	request, err := http.NewRequestWithContext(ctx, r.Method, a.URL+r.Route, bytes.NewReader(body))
	if err != nil {
		return Reply{}, fmt.Errorf("the %s URL is not valid", a.Name)
	}
	request.Header.Set("Content-Type", "application/json")
	for name, value := range r.Header {
		request.Header.Set(name, value)
	}
	reply, err := a.exchange(request)
	if err == nil && answer != nil && json.Unmarshal(reply.Content, answer) != nil {
		err = retry.Transient(fmt.Errorf("the answer is not %s's JSON; is a proxy or a sign-in page in the way?", a.Name))
	}
	if err != nil {
		err = fmt.Errorf("%s %s: %w", r.Method, web.SafeURL(request.URL), err)
	}
	return reply, err
}

func (a API) exchange(request *http.Request) (Reply, error) {
	// A redirect would turn a POST into a GET, or carry a token to another host.
	response, err := web.WithoutRedirects(a.HTTP).Do(request)
	if err != nil {
		return Reply{}, errors.Unwrap(err) // It repeats the URL.
	}
	defer response.Body.Close()
	content, readErr := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err = web.CheckStatus(response); err == nil {
		err = retry.Transient(readErr)
	}
	return Reply{Header: response.Header, Content: content}, err
}
