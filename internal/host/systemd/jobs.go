package systemd

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	manager "github.com/coreos/go-systemd/v22/dbus"

	"bootagent/internal/retry"
)

const pollInterval = 100 * time.Millisecond

type enqueue func(conn *manager.Conn, ctx context.Context, unit, mode string, done chan<- string) (int, error)

// Start starts a unit and waits until systemd counts it as started, or ctx ends.
// It returns a *QueuedError where that wait could be a deadlock.
func (c *Client) Start(ctx context.Context, unit string) error {
	c.resetFailed(ctx, unit)
	return c.run(ctx, "start", unit, (*manager.Conn).StartUnitContext)
}

// Restart stops a unit if it runs, and then is as Start.
func (c *Client) Restart(ctx context.Context, unit string) error {
	c.resetFailed(ctx, unit)
	return c.run(ctx, "restart", unit, (*manager.Conn).RestartUnitContext)
}

// Reload has a running unit read its own configuration again.
func (c *Client) Reload(ctx context.Context, unit string) error {
	return c.run(ctx, "reload", unit, (*manager.Conn).ReloadUnitContext)
}

// QueueStart asks for a start and does not wait.
func (c *Client) QueueStart(ctx context.Context, unit string) error {
	c.resetFailed(ctx, unit)
	return c.queue(ctx, "start", unit, (*manager.Conn).StartUnitContext)
}

// QueueRestart asks for a restart and does not wait.
func (c *Client) QueueRestart(ctx context.Context, unit string) error {
	c.resetFailed(ctx, unit)
	return c.queue(ctx, "restart", unit, (*manager.Conn).RestartUnitContext)
}

// Kill signals a unit's main process.
func (c *Client) Kill(ctx context.Context, unit string, signal syscall.Signal) error {
	return c.kill(ctx, unit, manager.Main, signal)
}

// KillAll signals every process of a unit.
func (c *Client) KillAll(ctx context.Context, unit string, signal syscall.Signal) error {
	return c.kill(ctx, unit, manager.All, signal)
}

func (c *Client) kill(ctx context.Context, unit string, who manager.Who, signal syscall.Signal) error {
	return c.call(ctx, "signal "+unit, func(ctx context.Context, conn *manager.Conn) error {
		return conn.KillUnitWithTarget(ctx, unit, who, int32(signal))
	})
}

// resetFailed lifts the start limit of a unit that has failed too often. Any real fault shows in the start.
func (c *Client) resetFailed(ctx context.Context, unit string) {
	_ = c.call(ctx, "reset "+unit, func(ctx context.Context, conn *manager.Conn) error { return conn.ResetFailedUnitContext(ctx, unit) })
}

func (c *Client) queue(ctx context.Context, verb, unit string, job enqueue) error {
	return c.call(ctx, verb+" "+unit, func(ctx context.Context, conn *manager.Conn) error {
		_, err := job(conn, ctx, unit, "replace", nil)
		return err
	})
}

func (c *Client) run(ctx context.Context, verb, unit string, job enqueue) error {
	done := make(chan string, 1)
	var listener *manager.Conn
	err := c.call(ctx, verb+" "+unit, func(ctx context.Context, conn *manager.Conn) error {
		listener = conn
		_, err := job(conn, ctx, unit, "replace", done)
		return err
	})
	if errorName(err) == "org.freedesktop.systemd1.BadUnitSetting" {
		return fmt.Errorf("cannot %s: %s", verb, c.Explain(ctx, unit))
	} else if err != nil {
		return err
	}
	for delay := pollInterval; ; delay = min(2*delay, time.Second) {
		select {
		case result := <-done:
			return c.jobError(ctx, verb, unit, result)
		case <-ctx.Done():
			return fmt.Errorf("the %s has not finished (%w): %s", verb, ctx.Err(), c.Explain(ctx, unit))
		case <-time.After(delay):
		}
		if !listener.Connected() {
			return retry.Transient(fmt.Errorf("%s %s: the connection to systemd was lost", verb, unit))
		}
		if behind := c.queuedBehind(ctx, unit); behind != "" {
			return &QueuedError{Unit: unit, Behind: behind}
		}
	}
}

func (c *Client) jobError(ctx context.Context, verb, unit, result string) error {
	switch result {
	case "done", "skipped":
		return nil
	case "canceled":
		return retry.Transient(errors.New("another request to systemd replaced the " + verb + " of " + unit))
	case "dependency":
		return fmt.Errorf("%s did not %s, since a unit that it requires failed; see systemctl --failed", unit, verb)
	}
	return fmt.Errorf("the %s failed: %s", verb, c.Explain(ctx, unit))
}
