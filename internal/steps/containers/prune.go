package containers

import (
	"context"
	"errors"
	"os"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/service"
)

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
