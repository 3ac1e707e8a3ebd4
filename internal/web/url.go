package web

import (
	"errors"
	"net/url"
)

// URL is an http or https address in a spec.
type URL string

// Validate checks the scheme and the host.
func (u URL) Validate() error {
	parsed, err := url.Parse(string(u))
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Hostname() == "" {
		return errors.New("must be a URL that starts with http:// or https://")
	}
	return nil
}
