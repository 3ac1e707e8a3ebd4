package systemd

import (
	"context"
	"fmt"

	manager "github.com/coreos/go-systemd/v22/dbus"

	"bootagent/internal/retry"
)

// Stop stops a unit and waits until it is down, or ctx ends. One that does not exist is down.
// It is safe to call while the agent's own unit is being stopped.
func (c *Client) Stop(ctx context.Context, unit string) error {
	if err := c.BeginStop(ctx, unit); err != nil {
		return err
	}
	return c.Await(ctx, unit, Status.IsStopped)
}

// BeginStop returns once the unit has been told to stop. Its Restart= no longer applies.
func (c *Client) BeginStop(ctx context.Context, unit string) error {
	status, err := c.Status(ctx, unit)
	if err != nil || status.IsAtRest() {
		return err
	}
	// At shutdown a workload's stop is ordered after the agent's, so waiting for its turn would never end.
	shuttingDown, err := c.IsStopping(ctx)
	if err != nil {
		return err
	}
	mode := "replace"
	if own, err := c.ownUnit(ctx); shuttingDown || err == nil && own.Job != 0 {
		mode = "ignore-dependencies"
	}
	var job int
	err = c.call(ctx, "stop "+unit, func(ctx context.Context, conn *manager.Conn) (err error) {
		job, err = conn.StopUnitContext(ctx, unit, mode, nil)
		return err
	})
	if err == nil {
		err = c.Await(ctx, unit, func(s Status) bool { return s.Job != job || s.Active == "deactivating" })
	}
	if err == nil && !shuttingDown {
		// The unit goes on stopping without its job, which would hold up a restart of the agent
		// for as long as a drain takes. A job that has already finished is as good.
		_ = c.call(ctx, "release "+unit, func(ctx context.Context, conn *manager.Conn) error { return conn.CancelJob(ctx, uint32(job)) })
	}
	return err
}

// Await polls a unit until reached is true of it, or ctx ends.
func (c *Client) Await(ctx context.Context, unit string, reached func(Status) bool) error {
	for delay := pollInterval / 10; ; delay = min(2*delay, 2*pollInterval) {
		status, err := c.Status(ctx, unit)
		switch {
		case err == nil && reached(status):
			return nil
		case err != nil && !retry.IsTransient(err):
			return err
		}
		if ended := retry.Sleep(ctx, delay); ended != nil && err == nil {
			return fmt.Errorf("%s: %w", status, ended)
		} else if ended != nil {
			return fmt.Errorf("wait for %s: %w", unit, ended)
		}
	}
}
