// Package web is the agent's way onto the network: one HTTP transport that gives up on silence,
// follows the configured proxy and CAs, and marks its errors for the retry policy.
package web

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

// DefaultStallTimeout is how long a peer may stay silent before the attempt is dropped.
const DefaultStallTimeout = 20 * time.Second

// Options are fixed for the life of a Client.
type Options struct {
	StallTimeout time.Duration
	UserAgent    string
	// Dial replaces the system's dialer.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Client hands out HTTP clients that share their connections.
type Client struct {
	options Options
	route   atomic.Pointer[Route]
	routed  atomic.Pointer[http.Transport]
	direct  atomic.Pointer[http.Transport]
}

// New returns a Client on the default Route.
func New(options Options) *Client {
	options.StallTimeout = cmp.Or(options.StallTimeout, DefaultStallTimeout)
	if options.Dial == nil {
		options.Dial = (&net.Dialer{KeepAlive: 30 * time.Second}).DialContext
	}
	c := &Client{options: options}
	c.SetRoute(Route{})
	return c
}

// SetRoute applies to every later request, also from clients handed out before.
func (c *Client) SetRoute(route Route) {
	c.route.Store(&route)
	c.replace(&c.routed, route.proxyFunc(), route.Roots)
	c.replace(&c.direct, nil, route.Roots)
}

func (c *Client) replace(transport *atomic.Pointer[http.Transport], proxy func(*http.Request) (*url.URL, error), roots *x509.CertPool) {
	old := transport.Swap(&http.Transport{
		Proxy:                  proxy,
		OnProxyConnectResponse: checkTunnel,
		DialContext:            c.options.Dial,
		TLSClientConfig:        &tls.Config{RootCAs: roots},
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        30 * time.Second,
		// net/http goes on with a handshake after its request has ended, so this alone hangs up on a silent one.
		TLSHandshakeTimeout: 2 * c.options.StallTimeout,
		// A digest is of the bytes as stored, and some stores label a .tar.gz as gzip-encoded.
		DisableCompression: true,
	})
	if old != nil {
		old.CloseIdleConnections()
	}
}

// HTTP returns a client for the outside world.
func (c *Client) HTTP() *http.Client { return c.client(&c.routed) }

// Direct returns a client that never uses a proxy, for metadata servers and local probes.
func (c *Client) Direct() *http.Client { return c.client(&c.direct) }

// StallTimeout is how long any peer, HTTP or not, may stay silent.
func (c *Client) StallTimeout() time.Duration { return c.options.StallTimeout }

func (c *Client) client(transport *atomic.Pointer[http.Transport]) *http.Client {
	return &http.Client{Transport: &guard{options: c.options, next: transport}, CheckRedirect: checkRedirect}
}
