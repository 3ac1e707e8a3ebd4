// Package metadata reaches a VM's metadata server. The vendors' clients are not used for this:
// they retry by themselves, and each knows one address where a VM may have either of two.
package metadata

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/cloud/lazy"
	"bootagent/internal/retry"
	"bootagent/internal/web"
)

// Both clouds keep every item well below this.
const maxItem = 1 << 20

// Server is a metadata server. It is never reached through a proxy.
type Server struct {
	client     *http.Client
	candidates []string
	found      lazy.Value[string]
}

// New returns the server that answers at one of the base URLs, the likeliest first.
func New(client *web.Client, candidates ...string) *Server {
	return &Server{client: client.Direct(), candidates: candidates}
}

// BaseURL reads an endpoint variable, which may or may not have a scheme.
func BaseURL(endpoint string) string {
	if !strings.Contains(endpoint, "://") {
		endpoint = "http://" + endpoint
	}
	return strings.TrimSuffix(endpoint, "/")
}

// Do makes one request and returns the answer's body and headers. A 404 is absent.Err.
func (s *Server) Do(ctx context.Context, method, path string, header http.Header, body io.Reader) ([]byte, http.Header, error) {
	base, err := s.found.Get(ctx, s.locate)
	if err != nil {
		return nil, nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, base+path, body)
	if err != nil {
		return nil, nil, fmt.Errorf("ask the metadata server: %w", err)
	}
	request.Header = header
	response, err := web.Do(s.client, request)
	if web.StatusCode(err) == http.StatusNotFound {
		return nil, nil, absent.Errorf("%w", err)
	}
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxItem+1))
	if len(content) > maxItem {
		err = errors.New("the answer is larger than 1 MiB")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s %s: %w", method, web.SafeURL(request.URL), err)
	}
	return content, response.Header, nil
}

// Required is for an item that is read on the way to something else, such as a token on the way
// to a secret. It keeps the item's absence from passing for the secret's.
func Required(err error, what string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, absent.Err):
		return retry.Transient(fmt.Errorf("%s: %s", what, err.Error()))
	}
	return fmt.Errorf("%s: %w", what, err)
}
