package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	manager "github.com/coreos/go-systemd/v22/dbus"
)

// QueuedError reports a start that stays queued behind a unit which may be waiting for this process:
// one of cloud-init's stages, or the unit that the process runs in.
type QueuedError struct{ Unit, Behind string }

func (e *QueuedError) Error() string {
	return fmt.Sprintf("%s is queued, and starts when %s has finished", e.Unit, e.Behind)
}

// IsQueued reports whether err is a QueuedError.
func IsQueued(err error) bool {
	_, is := errors.AsType[*QueuedError](err)
	return is
}

// IsAboutToStart reports whether a start or a restart of the unit is queued or under way.
func (c *Client) IsAboutToStart(ctx context.Context, unit string) (bool, error) {
	jobs, err := c.jobs(ctx)
	return slices.ContainsFunc(jobs, func(job manager.JobStatus) bool {
		return job.Unit == unit && (job.JobType == "start" || job.JobType == "restart")
	}), err
}

// queuedBehind follows the ordering among pending jobs, from unit back to one that must not be waited for.
func (c *Client) queuedBehind(ctx context.Context, unit string) string {
	jobs, err := c.jobs(ctx)
	if err != nil {
		return ""
	}
	// By name too: newer releases of cloud-init run every stage's commands in one other unit,
	// and a command may be waiting for the agent's service.
	callers := []string{"cloud-init-local.service", "cloud-init.service", "cloud-init-network.service", "cloud-config.service", "cloud-final.service"}
	if own, err := c.ownUnit(ctx); err == nil {
		callers = append(callers, own.Name)
	}
	pending := map[string]bool{}
	for _, job := range jobs {
		pending[job.Unit] = true
		if job.Unit == unit && job.Status == "running" {
			return ""
		}
	}
	for queue := []string{unit}; len(queue) > 0; queue = queue[1:] {
		status, err := c.Status(ctx, queue[0])
		if err != nil {
			return ""
		}
		for _, earlier := range status.after {
			if pending[earlier] && slices.Contains(callers, earlier) {
				return earlier
			} else if pending[earlier] {
				delete(pending, earlier)
				queue = append(queue, earlier)
			}
		}
	}
	return ""
}

func (c *Client) jobs(ctx context.Context) (jobs []manager.JobStatus, err error) {
	err = c.call(ctx, "list systemd's jobs", func(ctx context.Context, conn *manager.Conn) (err error) {
		jobs, err = conn.ListJobsContext(ctx)
		return err
	})
	return jobs, err
}

func (c *Client) ownUnit(ctx context.Context) (Status, error) {
	var name string
	err := c.call(ctx, "find this process's unit", func(ctx context.Context, conn *manager.Conn) (err error) {
		name, err = conn.GetUnitNameByPID(ctx, uint32(os.Getpid()))
		return err
	})
	if err != nil {
		return Status{}, err
	}
	return c.Status(ctx, name)
}
