package containers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/container"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
	"bootagent/internal/host/proc"
	"bootagent/internal/retry"
)

// A container in a crash loop runs for much of the time, so running alone proves nothing.
const (
	// steady is how long one must have run if nothing else vouches for it.
	steady = 2 * time.Second
	// recovered is how long one must have run after crashing repeatedly. Docker draws the same line.
	recovered = 10 * time.Second
	lastLines = 10
)

// errStopped is a container that Docker will not bring back, though it did not end by itself.
var errStopped = errors.New("is not running")

func (s *step) await(ctx context.Context, task *bootstrap.Task, id string) (err error) {
	w := &watcher{step: s, id: id, redact: task.Redactor.Redact}
	if !s.isJob() {
		err = s.AwaitReady(ctx, task, s.Prober, w.check)
	} else if !task.DryRun {
		err = task.Await(ctx, "it to finish", func() error { return w.check(ctx) })
	}
	if errors.Is(err, errStopped) {
		return retry.Transient(err) // The next attempt starts it.
	}
	return err
}

// watcher judges a container, during its step and then for the health port.
type watcher struct {
	*step
	id     string
	redact func(string) string
	// lastExit is kept because Docker forgets the exit code at the restart.
	lastExit atomic.Pointer[error]
}

// check returns a transient error for "not yet".
func (w *watcher) check(ctx context.Context) error {
	c, err := w.inspect(ctx, w.id)
	if errors.Is(err, errStopped) {
		return retry.Permanent(err)
	} else if err != nil {
		return err
	}
	switch state := c.State; {
	case state.Restarting:
		exit := fmt.Errorf("container %s keeps exiting, last %s", w.name(), w.describeExit(ctx, c))
		w.lastExit.Store(&exit)
		return retry.Transient(exit)
	case state.Running:
		return retry.Transient(w.checkRunning(ctx, c))
	case w.Restart.isEndless() || state.Status != container.StateExited:
		return fmt.Errorf("container %s %w: it stopped %s", w.name(), errStopped, w.describeExit(ctx, c))
	case state.ExitCode == 0 && w.mayFinish():
		return nil
	}
	return fmt.Errorf("container %s exited %s", w.name(), w.describeExit(ctx, c))
}

func (w *watcher) checkRunning(ctx context.Context, c *docker.Container) error {
	started, _ := time.Parse(time.RFC3339Nano, c.State.StartedAt)
	// A start in the future means that the clock was set back since.
	isYounger := func(than time.Duration) bool { return time.Since(started).Abs() < than }
	health := container.NoHealthcheck
	if c.State.Health != nil {
		health = c.State.Health.Status
	}
	switch {
	case c.State.Paused:
		return fmt.Errorf("container %s is paused", w.name())
	case c.RestartCount > 0 && isYounger(steady), c.RestartCount > 1 && isYounger(recovered):
		if exit := w.lastExit.Load(); exit != nil {
			return *exit
		}
		return fmt.Errorf("container %s exited and has just been restarted%s", w.name(), w.output(ctx, c))
	case w.isJob():
		return fmt.Errorf("container %s is still running; if it is not meant to exit, set wait_for_exit: false", w.name())
	case health == container.Unhealthy:
		return fmt.Errorf("container %s fails its own health check%s", w.name(), lastHealthOutput(c))
	case w.Ready != nil, health == container.Healthy:
		return nil
	case health == container.Starting:
		return fmt.Errorf("container %s has not passed its own health check yet%s", w.name(), lastHealthOutput(c))
	case isYounger(steady):
		return fmt.Errorf("container %s has only just started", w.name())
	}
	return nil
}

func (w *watcher) describeExit(ctx context.Context, c *docker.Container) string {
	text := fmt.Sprintf("with code %d", c.State.ExitCode)
	switch {
	case c.State.OOMKilled:
		text += " (out of memory; see mem_limit)"
	case c.State.Error != "":
		text += " (" + c.State.Error + ")"
	case c.State.ExitCode == 0 && c.State.Restarting:
		text += ` (if it is meant to run once, set restart: "no")`
	}
	return text + w.output(ctx, c)
}

func (w *watcher) output(ctx context.Context, c *docker.Container) string {
	output, _ := w.Docker.Output(ctx, c, lastLines) // Some log drivers cannot be read.
	// A secret may span lines, so it is redacted before the repeats of a crash loop are dropped.
	output = strings.Join(slices.Compact(strings.Split(w.redact(output), "\n")), "\n")
	if lines := proc.LastLines(output, lastLines); lines != "" {
		return "; its last lines: " + lines
	}
	return ""
}

func lastHealthOutput(c *docker.Container) string {
	if log := c.State.Health.Log; len(log) > 0 {
		last := log[len(log)-1]
		return fmt.Sprintf(": the check exited with code %d: %s", last.ExitCode, proc.LastLines(last.Output, 3))
	}
	return ""
}
