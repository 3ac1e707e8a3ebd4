package web

import (
	"errors"
	"net/http"
	"strings"
)

const maxRedirects = 10

// checkRedirect keeps credentials with the origin that they were meant for. net/http drops only
// the headers that it knows, and a token may travel in any.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return errors.New("too many redirects")
	}
	first := via[0].URL
	if first.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("refusing a redirect from https to http")
	}
	next.Header.Del("Referer") // It would carry a signed query.
	if next.URL.Host == first.Host {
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
