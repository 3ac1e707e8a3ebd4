package containers

import (
	"context"
	"errors"
	"os"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/service"
)

// entriesBesides lists the entries that may have a container, and are not in keep. The records spare a
// machine that never had a container from asking a Docker that it may not have.
func entriesBesides(task *bootstrap.Task, keep []string) ([]string, error) {
	entries, err := task.State.Names(entryKind)
	return slices.DeleteFunc(entries, func(entry string) bool { return slices.Contains(keep, entry) }), err
}

func (m Machine) leftovers(task *bootstrap.Task, keep []string) (map[string]bootstrap.Step, error) {
	entries, err := entriesBesides(task, keep)
	steps := map[string]bootstrap.Step{}
	for _, entry := range entries {
		steps[entry] = &step{Machine: m, entry: entry}
	}
	return steps, err
}

// prune removes the containers of entries that the config no longer names.
func (m Machine) prune(ctx context.Context, task *bootstrap.Task, keep []string) error {
	entries, err := entriesBesides(task, keep)
	for _, entry := range entries {
		err = errors.Join(err, m.pruneEntry(ctx, task, entry))
	}
	return err
}

func (m Machine) pruneEntry(ctx context.Context, task *bootstrap.Task, entry string) error {
	own, err := m.containersOf(ctx, task, entry)
	if err != nil {
		return err
	}
	for _, c := range own {
		if err := task.Change("remove container "+c.Name[1:], func() error { return m.retire(ctx, task, c, entry) }); err != nil {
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

// clean removes the agent's containers, whose files, logs and variables are this VM's. Their images stay.
func (m Machine) clean(ctx context.Context, task *bootstrap.Task) error {
	entries, err := task.State.Names(entryKind)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		own, err := m.containersOf(ctx, task, entry)
		for _, c := range own {
			err = errors.Join(err, task.Change("remove container "+c.Name[1:], func() error { return m.remove(ctx, task, c) }))
		}
		if err == nil && !task.DryRun {
			err = os.RemoveAll(gatesOf(task, entry))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
