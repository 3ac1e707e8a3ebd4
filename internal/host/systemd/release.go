package systemd

import (
	"context"
	"slices"
	"time"

	manager "github.com/coreos/go-systemd/v22/dbus"
)

// ReleaseJobs keeps a child process that waits for systemctl from a deadlock, until stop is called.
// A new job that is queued behind a unit which waits for this process (see QueuedError) would never
// run, so it is told to ignore its ordering. The jobs of the boot itself, which are older, keep theirs.
func (c *Client) ReleaseJobs(ctx context.Context, released func(unit, behind string)) (stop func()) {
	older, err := c.jobs(ctx)
	if err != nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(5 * pollInterval):
			}
			jobs, _ := c.jobs(ctx) // The next round asks again.
			c.releaseOne(ctx, slices.DeleteFunc(jobs, func(job manager.JobStatus) bool {
				return slices.ContainsFunc(older, func(old manager.JobStatus) bool { return old.Id == job.Id })
			}), released)
		}
	}()
	return func() { cancel(); <-done }
}

// releaseOne picks a job that waits for none of the others, so that they keep their order among themselves.
func (c *Client) releaseOne(ctx context.Context, jobs []manager.JobStatus, released func(unit, behind string)) {
	for _, job := range jobs {
		if job.Status != "waiting" || job.JobType != "start" {
			continue
		}
		status, err := c.Status(ctx, job.Unit)
		if err != nil || slices.ContainsFunc(jobs, func(other manager.JobStatus) bool { return slices.Contains(status.after, other.Unit) }) {
			continue
		}
		behind := c.queuedBehind(ctx, job.Unit)
		if behind != "" && c.call(ctx, "release "+job.Unit, func(ctx context.Context, conn *manager.Conn) error {
			_, err := conn.StartUnitContext(ctx, job.Unit, "ignore-dependencies", nil) // It merges into the queued job.
			return err
		}) == nil {
			released(job.Unit, behind)
			return
		}
	}
}
