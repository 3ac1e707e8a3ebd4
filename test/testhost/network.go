package testhost

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"bootagent/test/standin/fault"
)

// A Server runs in this process and listens on the host's loopback, through all its reboots.
type Server struct {
	// Addr is 127.0.0.1:PORT, and URL is that after http://.
	Addr, URL string
	Faults    *fault.Injector
}

// Serve serves a handler on a free port of the host. Several hosts can share one handler.
func (h *Host) Serve(handler http.Handler) Server {
	h.t.Helper()
	return h.ServeAt("127.0.0.1:0", handler)
}

// ServeAt is Serve on a given IP address and port.
func (h *Host) ServeAt(addr string, handler http.Handler) Server {
	h.t.Helper()
	listener, faults := h.Listen(addr), fault.New(handler)
	server := h.newServer(faults)
	go func() { _ = server.Serve(listener) }()
	addr = listener.Addr().String()
	return Server{Addr: addr, URL: "http://" + addr, Faults: faults}
}

// ServeTLS serves HTTPS on a free port of the host, and returns the port. It asks for the
// certificate at each handshake.
func (h *Host) ServeTLS(handler http.Handler, certificate func() *tls.Certificate) (port string) {
	h.t.Helper()
	listener, server := h.Listen("127.0.0.1:0"), h.newServer(handler)
	server.TLSConfig = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate(), nil }}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	_, port, _ = strings.Cut(listener.Addr().String(), ":")
	return port
}

// newServer returns a quiet server that is closed with the host.
func (h *Host) newServer(handler http.Handler) *http.Server {
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	h.servers = append(h.servers, server)
	return server
}

// Listen opens a TCP port on the host, for a server that is not plain HTTP. The caller closes it.
func (h *Host) Listen(addr string) (listener net.Listener) {
	h.t.Helper()
	h.check(inNetwork(h.keeper.networkNamespace(), func() (err error) {
		listener, err = net.Listen("tcp", addr)
		return err
	}))
	return listener
}

// ListenUDP opens a UDP port on the host. The caller closes it.
func (h *Host) ListenUDP(addr string) (conn net.PacketConn) {
	h.t.Helper()
	h.check(inNetwork(h.keeper.networkNamespace(), func() (err error) {
		conn, err = net.ListenPacket("udp", addr)
		return err
	}))
	return conn
}

// Dial connects from inside the host to an IP address, or localhost, and a port.
func (h *Host) Dial(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	// A name would be resolved and dialled on other threads, outside the host.
	addr = strings.Replace(addr, "localhost:", "127.0.0.1:", 1)
	if _, err := netip.ParseAddrPort(addr); err != nil {
		return nil, err
	}
	err = inNetwork(h.keeper.networkNamespace(), func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// Get fetches a URL from inside the host. With no answer, the status is 0 and the body is the error.
func (h *Host) Get(url string) (status int, body string) {
	response, err := h.Client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(content)
}

// WaitHTTP waits until the URL answers with the status, and returns the body.
func (h *Host) WaitHTTP(url string, status int) (body string) {
	h.t.Helper()
	h.Eventually(url+" to answer "+http.StatusText(status), func() bool {
		var got int
		got, body = h.Get(url)
		return got == status
	})
	return body
}
