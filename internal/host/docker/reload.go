package docker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"

	"bootagent/internal/retry"
)

// ErrNotReloaded reports a daemon that answers, but has not taken up its settings.
var ErrNotReloaded = errors.New("the daemon did not confirm the reload")

// AwaitReload waits for the daemon's word that it has reloaded its settings since the given time.
// Settings that it refuses show only in its log.
func (c *Client) AwaitReload(ctx context.Context, since time.Time) error {
	var reloaded bool
	err := c.do(ctx, c.stall, func(ctx context.Context, api *client.Client) error {
		messages, failure := api.Events(ctx, events.ListOptions{
			Since:   fmt.Sprintf("%d.%09d", since.Unix(), since.Nanosecond()),
			Filters: filters.NewArgs(filters.Arg("type", string(events.DaemonEventType)), filters.Arg("event", string(events.ActionReload))),
		})
		select {
		case <-messages:
			reloaded = true
			return nil
		case err := <-failure:
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
	})
	if err != nil || reloaded {
		return err
	}
	if err := c.Ping(ctx); err != nil {
		return err
	}
	return retry.Permanent(ErrNotReloaded)
}
