package systemd

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	manager "github.com/coreos/go-systemd/v22/dbus"

	"bootagent/internal/lazyregexp"
)

// SystemState is initializing, starting, running, degraded, maintenance or stopping.
func (c *Client) SystemState(ctx context.Context) (string, error) {
	return c.managerProperty(ctx, "SystemState")
}

// IsStopping reports whether the machine is shutting down, for a reboot or for good.
func (c *Client) IsStopping(ctx context.Context) (bool, error) {
	state, err := c.SystemState(ctx)
	return state == "stopping", err
}

// IsRebooting reports whether the queued shutdown is one that the machine comes back from.
func (c *Client) IsRebooting(ctx context.Context) (bool, error) {
	jobs, err := c.jobs(ctx)
	return slices.ContainsFunc(jobs, func(job manager.JobStatus) bool {
		return job.JobType == "start" && slices.Contains([]string{"reboot.target", "kexec.target", "soft-reboot.target"}, job.Unit)
	}), err
}

// PowerOff begins an orderly shutdown, as systemctl poweroff does, and returns.
func (c *Client) PowerOff(ctx context.Context) error {
	return c.call(ctx, "start poweroff.target", func(ctx context.Context, conn *manager.Conn) error {
		_, err := conn.StartUnitContext(ctx, "poweroff.target", "replace-irreversibly", nil)
		return err
	})
}

var releaseNumber = lazyregexp.New(`[0-9]+`)

// Version is systemd's release, such as 252.
func (c *Client) Version(ctx context.Context) (int, error) {
	text, err := c.managerProperty(ctx, "Version")
	if err != nil {
		return 0, err
	}
	version, err := strconv.Atoi(releaseNumber().FindString(text))
	if err != nil {
		return 0, fmt.Errorf("systemd gives its version as %q, which holds no number", text)
	}
	return version, nil
}

func (c *Client) managerProperty(ctx context.Context, name string) (value string, err error) {
	err = c.call(ctx, "read systemd's "+name, func(ctx context.Context, conn *manager.Conn) (err error) {
		value, err = conn.GetManagerPropertyContext(ctx, name)
		return err
	})
	return strings.Trim(value, `"`), err
}
