package containers

import (
	"context"
	"errors"
	"os"

	"bootagent/internal/bootstrap"
)

// clean removes the agent's containers, whose files, logs and variables are this VM's. Their images stay.
func (m Machine) clean(ctx context.Context, task *bootstrap.Task) error {
	entries, err := task.State.Names(entryKind)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		own, err := m.containersOf(ctx, task, entry)
		for _, c := range own {
			err = errors.Join(err, task.Change("remove container "+c.Name[1:], func() error {
				if err := m.stop(ctx, task, c); err != nil {
					return err
				}
				return m.Docker.Remove(ctx, c.ID)
			}))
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
