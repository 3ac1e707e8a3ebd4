// Package systemd talks to the service manager, and writes unit files that hold only what was meant.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	manager "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"bootagent/internal/retry"
)

// callTimeout bounds one request. It leaves room for a daemon-reload on a busy machine.
const callTimeout = 45 * time.Second

// ErrNotRunning reports a machine that systemd did not boot.
var ErrNotRunning = errors.New("systemd is not running here; this needs a Linux machine that it booted")

// Client connects on first use, and again after the connection is lost. It is safe for concurrent use.
type Client struct {
	// connecting guards conn. It is a channel so that a wait for it can end.
	connecting chan struct{}
	conn       *manager.Conn
	reloading  sync.Mutex
}

// New returns a Client that has not connected yet.
func New() *Client { return &Client{connecting: make(chan struct{}, 1)} }

// Close drops the connection. A later call makes a new one.
func (c *Client) Close() {
	c.connecting <- struct{}{}
	defer func() { <-c.connecting }()
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// call makes one bounded request, and marks its error for the retry policy.
func (c *Client) call(ctx context.Context, what string, request func(context.Context, *manager.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := c.connect(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	if err = request(ctx, conn); err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", what, err)
	switch errorName(err) {
	case "", "org.freedesktop.DBus.Error.NoReply", "org.freedesktop.DBus.Error.ServiceUnknown", "org.freedesktop.DBus.Error.Disconnected":
		return retry.Transient(err) // No verdict came, as when systemd executes itself anew.
	case "org.freedesktop.DBus.Error.AccessDenied", "org.freedesktop.DBus.Error.InteractiveAuthorizationRequired":
		return fmt.Errorf("%w; run bootagent as root", err)
	}
	return err
}

func errorName(err error) string {
	answer, _ := errors.AsType[dbus.Error](err)
	return answer.Name
}

func (c *Client) connect(ctx context.Context) (*manager.Conn, error) {
	select {
	case c.connecting <- struct{}{}:
		defer func() { <-c.connecting }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if c.conn != nil {
		if c.conn.Connected() {
			return c.conn, nil
		}
		c.conn.Close()
	}
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return nil, ErrNotRunning
	}
	var err error
	if c.conn, err = manager.NewConnection(func() (*dbus.Conn, error) { return dial(ctx) }); err != nil {
		return nil, retry.Transient(fmt.Errorf("connect to systemd: %w", err))
	}
	return c.conn, nil
}

// dial gives root the private socket, which also works before the bus has started and after it has stopped.
func dial(ctx context.Context) (*dbus.Conn, error) {
	open, greet := dbus.SystemBusPrivate, (*dbus.Conn).Hello
	if os.Geteuid() == 0 {
		open = func(...dbus.ConnOption) (*dbus.Conn, error) { return dbus.Dial("unix:path=/run/systemd/private") }
		greet = ping
	}
	conn, err := open()
	if err != nil {
		return nil, err
	}
	// The handshake takes no context, and the connection must outlive this one.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err == nil {
		err = greet(conn)
	}
	if err != nil {
		_ = conn.Close()
		return nil, errors.Join(err, ctx.Err())
	}
	return conn, nil
}

// ping repeats until it is answered: systemd can leave a message that arrived together with the end
// of the handshake in its buffer until another one comes. Each waits twice as long as the last, or a
// busy systemd would never answer one in time.
func ping(conn *dbus.Conn) error {
	for patience := 4 * time.Millisecond; ; patience *= 2 {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err := conn.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1").CallWithContext(ctx, "org.freedesktop.DBus.Peer.Ping", 0).Err
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}
