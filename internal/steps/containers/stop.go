package containers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
)

const (
	defaultGrace = 10 * time.Second
	// killMargin is kept back from a deadline, for the kill and its answer.
	killMargin = time.Second
)

var _ bootstrap.Stopper = (*step)(nil)

// Stop stops the entry's container with its own signal and grace, shortened to fit ctx's deadline, and
// kills it if ctx ends first. Docker cannot start it again until the step has run.
func (s *step) Stop(ctx context.Context, task *bootstrap.Task) error {
	if enrolled, err := task.State.Load(entryKind, s.entry, &entryRecord{}); !enrolled || err != nil {
		return err
	}
	// The client ends each call by itself.
	regardless := context.WithoutCancel(ctx)
	own, err := s.containersOf(regardless, task, s.entry)
	for _, c := range own {
		if !c.State.Running {
			continue
		}
		err = errors.Join(err, task.Change("stop container "+c.Name[1:], func() error {
			// A job that is asked to stop may exit with 0, but has not finished.
			forgetErr, stopErr := task.Run.Delete(launchKind, s.entry), s.stop(ctx, task, c)
			if stopErr != nil && ctx.Err() != nil {
				stopErr = s.Docker.Stop(regardless, c.ID, 0)
			}
			return errors.Join(forgetErr, stopErr)
		}))
	}
	if err != nil || task.DryRun {
		return err
	}
	return os.RemoveAll(gatesOf(task, s.entry))
}

func (m Machine) stop(ctx context.Context, task *bootstrap.Task, c *docker.Container) error {
	if !c.State.Running {
		return nil
	}
	grace := defaultGrace
	if c.Config.StopTimeout != nil {
		grace = time.Duration(*c.Config.StopTimeout) * time.Second
	}
	if deadline, ok := ctx.Deadline(); ok {
		grace = max(min(grace, time.Until(deadline)-killMargin), 0)
	}
	defer task.Waiting(fmt.Sprintf("container %s to stop, for up to %s", c.Name[1:], grace.Truncate(time.Second)))()
	if err := m.Docker.Stop(ctx, c.ID, grace); err != nil {
		return fmt.Errorf("stop container %s: %w", c.Name[1:], err)
	}
	return nil
}

func (m Machine) remove(ctx context.Context, task *bootstrap.Task, c *docker.Container) error {
	if err := m.stop(ctx, task, c); err != nil {
		return err
	}
	if err := m.Docker.Remove(ctx, c.ID); err != nil {
		return fmt.Errorf("remove container %s: %w", c.Name[1:], err)
	}
	return nil
}
