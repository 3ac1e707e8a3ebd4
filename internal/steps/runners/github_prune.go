package runners

import (
	"context"
	"errors"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/managed"
)

func (m Machine) removeGitHub(ctx context.Context, task *bootstrap.Task, name string) error {
	l, err := m.loadListener(task, name)
	if err == nil {
		err = l.drain(ctx, nil)
	}
	if err == nil {
		err = managed.Remove(ctx, m.Systemd, task, l.unit)
	}
	if err != nil {
		return err
	}
	// The credentials left with the entry. The listener's files stay, since a renamed entry may have made them anew.
	if err := l.deregister(ctx, nil); err != nil {
		task.Log.Warn(err.Error())
	}
	return errors.Join(task.Run.Delete(githubKind, name), task.State.Delete(githubKind, name))
}

// releaseDirectory retires the runner of another entry that used this directory, as after a rename.
func (r *githubRunner) releaseDirectory(ctx context.Context, task *bootstrap.Task, wanted wish) error {
	names, err := task.State.Names(githubKind)
	if err != nil {
		return err
	}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == r.name }) {
		other, err := r.loadListener(task, name)
		if err != nil {
			return err
		} else if other.record.Directory != wanted.record.Directory || other.record.Instance != wanted.record.Instance {
			continue
		}
		if err := r.retire(ctx, other, wanted); err != nil {
			return err
		}
		other.record = githubRecord{}
		if err := other.save(); err != nil {
			return err
		}
	}
	return nil
}
