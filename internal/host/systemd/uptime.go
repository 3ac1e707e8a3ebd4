package systemd

import (
	"context"
	"errors"
	"time"

	manager "github.com/coreos/go-systemd/v22/dbus"
	"golang.org/x/sys/unix"
)

const activeState, activeSince = "ActiveState", "ActiveEnterTimestampMonotonic"

// HasBeenUp reports whether a unit has been active for longer than d. It suits a probe, since it reads two
// properties where Status reads hundreds. If it says no, Status says why.
func (c *Client) HasBeenUp(ctx context.Context, unit string, d time.Duration) (bool, error) {
	properties := map[string]any{}
	err := c.call(ctx, "look at "+unit, func(ctx context.Context, conn *manager.Conn) error {
		for _, name := range []string{activeState, activeSince} {
			found, err := conn.GetUnitPropertyContext(ctx, unit, name)
			if err != nil {
				return err
			}
			properties[name] = found.Value.Value()
		}
		return nil
	})
	return err == nil && uptimeOf(properties) > d, err
}

// CheckActive returns nil if the unit is active, and otherwise says what it is.
func (c *Client) CheckActive(ctx context.Context, unit string) error {
	if isUp, err := c.HasBeenUp(ctx, FullName(unit), 0); isUp || err != nil {
		return err
	}
	status, err := c.Status(ctx, FullName(unit))
	if err == nil && !status.IsActive() {
		return errors.New(status.String())
	}
	return err
}

// uptimeOf is zero for a unit that is not active.
func uptimeOf(properties map[string]any) time.Duration {
	var now unix.Timespec
	if !(Status{Active: property[string](properties, activeState)}).IsActive() || unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) != nil {
		return 0
	}
	return time.Duration(now.Nano()) - time.Duration(property[uint64](properties, activeSince))*time.Microsecond
}
