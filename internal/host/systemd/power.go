package systemd

import (
	"context"

	manager "github.com/coreos/go-systemd/v22/dbus"
)

// PowerOff begins an orderly shutdown, as systemctl poweroff does, and returns.
func (c *Client) PowerOff(ctx context.Context) error {
	return c.call(ctx, "start poweroff.target", func(ctx context.Context, conn *manager.Conn) error {
		_, err := conn.StartUnitContext(ctx, "poweroff.target", "replace-irreversibly", nil)
		return err
	})
}
