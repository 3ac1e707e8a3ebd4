package runners

import (
	"context"
	"errors"

	"bootagent/internal/bootstrap"
	"bootagent/internal/managed"
)

func (h *gitlabHost) remove(ctx context.Context, task *bootstrap.Task, name string) error {
	instance, err := h.InstanceID(ctx)
	if err != nil {
		return err
	}
	record, _, err := loadGitLabRecord(task, name)
	if err != nil {
		return err
	}
	file, err := readConfigFile(record.ConfigPath)
	if err != nil {
		return err
	}
	unit := gitlabUnit(record.ConfigPath)
	remaining, err := h.takeOut(task, name, &record)
	if err == nil && remaining > 0 {
		err = h.recycle(ctx, task, unit)
	} else if err == nil {
		err = h.removeUnit(ctx, task, unit)
	}
	if err == nil && record.Instance == instance {
		err = errors.Join(h.deleteRetired(ctx, task, name, &record), h.deregister(ctx, task, name, &record, record.latest(file.credential(record.Name))))
	}
	if err != nil {
		return err
	}
	return forget(task, name)
}

func (h *gitlabHost) removeUnit(ctx context.Context, task *bootstrap.Task, unit string) error {
	if !task.DryRun {
		if err := h.drain(ctx, task, unit); err != nil {
			return err
		}
	}
	return managed.Remove(ctx, h.Systemd, task, unit)
}
