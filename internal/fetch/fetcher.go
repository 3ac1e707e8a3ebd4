// Package fetch gets files from web servers and object stores, and hands over only verified ones.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"bootagent/internal/fetch/transfer"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// connections is the budget of all downloads together.
const connections = 16

// GetObject reads an s3:// or gs:// URL as if the store were a web server.
type GetObject func(ctx context.Context, u *url.URL, header http.Header) (*http.Response, error)

// Fetcher is shared by every download of the agent.
type Fetcher struct {
	web       *web.Client
	getObject GetObject
	budget    *transfer.Budget
}

// New returns a Fetcher.
func New(client *web.Client, getObject GetObject) *Fetcher {
	return &Fetcher{web: client, getObject: getObject, budget: transfer.NewBudget(connections)}
}

// ParseURL reads a URL that a Fetcher can get. Its error does not quote the text, which may be secret.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err == nil && IsStore(u):
		return u, checkObjectURL(u)
	case err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http":
		return nil, errors.New("must be a URL that starts with https://, http://, s3:// or gs://")
	}
	return u, nil
}

// checkObjectURL refuses what a store would never see. A version that is spelled another way would
// get the latest one, and the store's checksum would vouch for it.
func checkObjectURL(u *url.URL) error {
	if u.Host == "" || len(u.Path) < 2 {
		return fmt.Errorf("must name a bucket and an object, as in %s://bucket/name", u.Scheme)
	}
	if u.Fragment != "" {
		return errors.New("must not hold a #; choose a version with ?version=, or write %23 if it is part of the name")
	}
	allowed := map[string][]string{"s3": {"version", "region"}, "gs": {"version"}}[u.Scheme]
	for option := range u.Query() {
		if !slices.Contains(allowed, option) {
			return fmt.Errorf("has an unknown option after its ?; %s URLs take %s", u.Scheme, strings.Join(allowed, ", "))
		}
	}
	return nil
}

// IsStore reports whether a URL names an object store, which has checksums of its own.
func IsStore(u *url.URL) bool { return u.Scheme == "s3" || u.Scheme == "gs" }

// getter returns a way to request u, good for one attempt.
func (d *Download) getter(u *url.URL) transfer.Get {
	if IsStore(u) {
		return func(ctx context.Context, header http.Header) (*http.Response, error) {
			return d.fetcher.getObject(ctx, u, header)
		}
	}
	// Ranges go straight to where the first request was redirected, with the headers that were let through.
	var target atomic.Pointer[http.Request]
	target.Store(&http.Request{Method: http.MethodGet, URL: u, Header: d.request.headerFor(u)})
	return func(ctx context.Context, header http.Header) (*http.Response, error) {
		request := target.Load().Clone(ctx)
		maps.Copy(request.Header, header)
		response, err := web.Do(d.fetcher.web.HTTP(), request)
		if err == nil && len(header) == 0 {
			target.Store(response.Request)
		}
		return response, err
	}
}

// headerFor returns the configured headers if u has the scheme, host and port of the first web URL.
func (r Request) headerFor(u *url.URL) http.Header {
	header := http.Header{}
	i := slices.IndexFunc(r.URLs, func(u *url.URL) bool { return !IsStore(u) })
	if i >= 0 && r.URLs[i].Scheme == u.Scheme && strings.EqualFold(r.URLs[i].Host, u.Host) {
		for name, value := range r.Headers {
			header.Set(name, HeaderValue(value))
		}
	}
	return header
}

// HeaderValue is a header as it is sent: without the line end that a stored token often has.
func HeaderValue(value secrets.Value) string { return strings.TrimSpace(value.Reveal()) }
