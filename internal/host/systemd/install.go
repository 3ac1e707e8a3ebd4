package systemd

import (
	"context"
	"path/filepath"
	"slices"

	manager "github.com/coreos/go-systemd/v22/dbus"
)

const (
	// UnitDir holds the administrator's units, which win over those of packages.
	UnitDir = "/etc/systemd/system"
	// AgentUnit is bootagent's own service.
	AgentUnit = "bootagent.service"
)

// UnitPath is where a unit's file goes.
func UnitPath(unit string) string { return filepath.Join(UnitDir, unit) }

// DropInPath is where the drop-in NAME.conf of a unit goes.
func DropInPath(unit, name string) string { return filepath.Join(UnitDir, unit+".d", name+".conf") }

// NeedsReload reports whether systemd's picture of a unit is older than its files, of which paths
// are the ones that the caller keeps. It asks systemd, so it also sees a write that a crash cut off from its reload.
func (c *Client) NeedsReload(ctx context.Context, unit string, paths ...string) (bool, error) {
	status, err := c.Status(ctx, unit)
	if err != nil {
		return false, err
	}
	if status.Load != "loaded" {
		// Drop-ins of such a unit are not read, however often it is reloaded.
		return status.outdated || !status.Exists() && slices.Contains(paths, UnitPath(unit)), nil
	}
	// systemd's own answer misses a drop-in directory that is newer than its cache.
	return status.outdated || slices.ContainsFunc(paths, func(path string) bool { return !slices.Contains(status.Files, path) }), nil
}

// ReloadIfNeeded runs a daemon-reload if NeedsReload says so. Steps that ask together share one.
func (c *Client) ReloadIfNeeded(ctx context.Context, unit string, paths ...string) error {
	c.reloading.Lock()
	defer c.reloading.Unlock()
	if needed, err := c.NeedsReload(ctx, unit, paths...); err != nil || !needed {
		return err
	}
	return c.DaemonReload(ctx)
}

// DaemonReload has systemd read all unit files again.
func (c *Client) DaemonReload(ctx context.Context) error {
	return c.call(ctx, "reload systemd", func(ctx context.Context, conn *manager.Conn) error { return conn.ReloadContext(ctx) })
}

// Mask makes a unit impossible to start. It does not stop it, and never replaces a unit file.
func (c *Client) Mask(ctx context.Context, unit string) error {
	return c.relink(ctx, "mask "+unit, func(ctx context.Context, conn *manager.Conn) error {
		_, err := conn.MaskUnitFilesContext(ctx, []string{unit}, false, false)
		return err
	})
}

// Unmask undoes Mask.
func (c *Client) Unmask(ctx context.Context, unit string) error {
	return c.relink(ctx, "unmask "+unit, func(ctx context.Context, conn *manager.Conn) error {
		_, err := conn.UnmaskUnitFilesContext(ctx, []string{unit}, false)
		return err
	})
}

// relink reloads even if the link was as wanted: systemd may not have seen it.
func (c *Client) relink(ctx context.Context, what string, change func(context.Context, *manager.Conn) error) error {
	return c.call(ctx, what, func(ctx context.Context, conn *manager.Conn) error {
		if err := change(ctx, conn); err != nil {
			return err
		}
		return conn.ReloadContext(ctx)
	})
}
