package containers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
	"bootagent/internal/service"
)

const (
	defaultGrace = 10 * time.Second
	// killMargin is kept back from a deadline, for the kill and its answer.
	killMargin = time.Second
)

// Stop stops the entry's container with its own signal and grace, shortened to fit ctx's deadline.
// Docker cannot start it again until the step has run. It works whether or not the step ever ran.
func (s *step) Stop(ctx context.Context, task *bootstrap.Task) error {
	own, err := s.containersOf(ctx, task, s.entry)
	if err != nil {
		return err
	}
	for _, c := range own {
		if !c.State.Running {
			continue
		}
		err = errors.Join(err, task.Change("stop container "+c.Name[1:], func() error {
			// A job that is asked to stop may exit with 0, but has not finished.
			return errors.Join(task.Run.Delete(launchKind, s.entry), s.stop(ctx, task, c), os.RemoveAll(gatesOf(task, s.entry)))
		}))
	}
	return err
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

// remove stops and removes a container, and leaves its image for the entry to clear away.
func (m Machine) remove(ctx context.Context, task *bootstrap.Task, c *docker.Container, entry string) error {
	if err := retireImage(task, entry, c); err != nil {
		return err
	}
	if err := m.stop(ctx, task, c); err != nil {
		return err
	}
	if err := m.Docker.Remove(ctx, c.ID); err != nil {
		return fmt.Errorf("remove container %s: %w", c.Name[1:], err)
	}
	return nil
}

// prune removes the containers of entries that the config no longer names.
func (m Machine) prune(ctx context.Context, task *bootstrap.Task, keep []string) error {
	// The records spare a machine that never had a container from asking a Docker that it may not have.
	entries, err := task.State.Names(entryKind)
	for _, entry := range entries {
		if !slices.Contains(keep, entry) {
			err = errors.Join(err, m.pruneEntry(ctx, task, entry))
		}
	}
	return err
}

func (m Machine) pruneEntry(ctx context.Context, task *bootstrap.Task, entry string) error {
	own, err := m.containersOf(ctx, task, entry)
	if err != nil {
		return err
	}
	for _, c := range own {
		if err := task.Change("remove container "+c.Name[1:], func() error { return m.remove(ctx, task, c, entry) }); err != nil {
			return err
		}
	}
	if task.DryRun {
		return nil
	}
	m.removeRetiredImages(ctx, task, entry)
	return errors.Join(os.RemoveAll(gatesOf(task, entry)), task.Run.Delete(launchKind, entry),
		service.Forget(task, sectionName+"."+entry), task.State.Delete(entryKind, entry))
}
