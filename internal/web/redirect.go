package web

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
)

const maxRedirects = 10

// checkRedirect keeps credentials with the origin that they were meant for. net/http drops only
// the headers that it knows, and a token may travel in any.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return errors.New("too many redirects")
	}
	if via[len(via)-1].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("refusing a redirect from https to http")
	}
	next.Header.Del("Referer") // It would carry a signed query.
	if next.URL.Host == via[0].URL.Host {
		return nil
	}
	if next.GetBody != nil {
		return errors.New("refusing to send the request's body on to another host; use that host's URL")
	}
	for name := range next.Header {
		if !strings.HasPrefix(name, "If-") && name != "Range" && name != "Accept" && name != "User-Agent" {
			next.Header.Del(name)
		}
	}
	return nil
}

// WithoutRedirects returns a client that takes a redirect for the answer.
func WithoutRedirects(client *http.Client) *http.Client {
	direct := *client
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &direct
}

// checkLocation goes before net/http's own check, whose error would quote a signed query.
func checkLocation(response *http.Response) error {
	if _, err := url.Parse(response.Header.Get("Location")); err != nil && response.StatusCode/100 == 3 {
		return errors.New("the server's redirect is not a valid URL")
	}
	return nil
}
