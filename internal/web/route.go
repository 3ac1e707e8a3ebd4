package web

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"bootagent/internal/retry"
)

// Route says how to reach the outside. Zero fields mean the environment's proxy and the system's CAs.
type Route struct {
	// Proxy may hold a password.
	Proxy *url.URL
	// NoProxy lists hosts, domains and address ranges to reach directly, besides this machine and
	// the metadata servers.
	NoProxy []string

	// Roots are the system's CAs and the private ones.
	Roots *x509.CertPool
	// CABundle is a PEM file that holds the same, for other programs.
	CABundle string
	// PrivateCAs is the PEM text of the private CAs alone.
	PrivateCAs string
}

// noProxy is the value of NO_PROXY. Addresses stand singly, since many programs know no ranges.
func (r Route) noProxy() string {
	all := []string{
		"localhost", "127.0.0.1", "::1",
		"169.254.169.254", "fd00:ec2::254", "fd20:ce::254", "metadata.google.internal", "metadata",
	}
	for _, entry := range r.NoProxy {
		if entry == "*" {
			return entry // Most programs know it only when it stands alone.
		}
		if !slices.Contains(all, entry) {
			all = append(all, entry)
		}
	}
	return strings.Join(all, ",")
}

func (r Route) proxyFunc() func(*http.Request) (*url.URL, error) {
	if r.Proxy == nil {
		return http.ProxyFromEnvironment
	}
	choose := (&httpproxy.Config{HTTPProxy: r.Proxy.String(), HTTPSProxy: r.Proxy.String(), NoProxy: r.noProxy()}).ProxyFunc()
	return func(request *http.Request) (*url.URL, error) { return choose(request.URL) }
}

var errProxyRefused = errors.New("the proxy refused")

// checkTunnel words a proxy's refusal, of which net/http would keep only the status text.
func checkTunnel(_ context.Context, _ *url.URL, request *http.Request, response *http.Response) error {
	// The status is not wrapped, or it would pass for the origin's: a 404 as "absent".
	refusal := fmt.Errorf("%w to connect to %s: %s", errProxyRefused, request.Host, (&StatusError{Code: response.StatusCode}).Error())
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusProxyAuthRequired, http.StatusUnauthorized:
		return retry.Permanent(fmt.Errorf("%w; check the user and password in network.proxy", refusal))
	case http.StatusForbidden:
		return retry.Permanent(fmt.Errorf("%w; allow that host on the proxy, or add it to network.no_proxy", refusal))
	}
	return retry.Transient(refusal)
}

// Route returns the route in force.
func (c *Client) Route() Route { return *c.route.Load() }

// ProxyEnvironment returns the NAME=value pairs that send another program through the configured
// proxy, and nothing without one. They may hold a password: see ProxyIsSecret.
func (c *Client) ProxyEnvironment() []string {
	route := c.Route()
	if route.Proxy == nil {
		return nil
	}
	proxy, direct := route.Proxy.String(), route.noProxy()
	return []string{
		"HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy, "NO_PROXY=" + direct,
		"http_proxy=" + proxy, "https_proxy=" + proxy, "no_proxy=" + direct,
	}
}

// ProxyIsSecret reports whether the proxy's URL holds credentials, which must stay out of unit files,
// argument lists and Docker's records.
func (c *Client) ProxyIsSecret() bool {
	proxy := c.Route().Proxy
	return proxy != nil && proxy.User != nil
}

// CABundle returns the path of a PEM file that anyone can read, with the system's CAs and the
// configured ones. It is empty if none are configured.
func (c *Client) CABundle() string { return c.Route().CABundle }

// TrustEnvironment returns the NAME=value pairs that make OpenSSL, Go, curl, Git, Python and Node.js
// trust the bundle at this path, and nothing for an empty path. AWS_CA_BUNDLE is left out: the SDKs
// follow these, and Go's refuses to start with it in a program that brings its own HTTP client.
func TrustEnvironment(bundle string) []string {
	if bundle == "" {
		return nil
	}
	var pairs []string
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"} {
		pairs = append(pairs, name+"="+bundle)
	}
	return pairs
}

// Environment is all that a program on this machine needs to follow the route.
func (c *Client) Environment() []string {
	return append(c.ProxyEnvironment(), TrustEnvironment(c.CABundle())...)
}
