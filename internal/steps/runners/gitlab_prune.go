package runners

import (
	"context"
	"errors"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/systemd"
	"bootagent/internal/managed"
	"bootagent/internal/service"
)

// prune drains and deregisters the runners that the config no longer names.
func (h *gitlabHost) prune(ctx context.Context, task *bootstrap.Task, keep []string) error {
	names, err := task.State.Names(registrationKind)
	for _, name := range names {
		if !slices.Contains(keep, name) {
			err = errors.Join(err, task.Change("remove the runner "+name, func() error { return h.remove(ctx, task, name) }))
		}
	}
	return err
}

func (h *gitlabHost) remove(ctx context.Context, task *bootstrap.Task, name string) error {
	instance, err := h.InstanceID(ctx)
	if err != nil {
		return err
	}
	record, _, err := loadRegistration(task, name)
	if err != nil {
		return err
	}
	file, err := readConfigFile(record.ConfigPath)
	if err != nil {
		return err
	}
	unit := unitName(record.ConfigPath)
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
	return errors.Join(service.Forget(task, task.ID+"."+name), forget(task, name))
}

// removeUnit never cuts a job short: if ctx ends first, the unit is left draining.
func (h *gitlabHost) removeUnit(ctx context.Context, task *bootstrap.Task, unit string) error {
	if !task.DryRun {
		if err := h.Systemd.BeginStop(ctx, unit); err != nil {
			return err
		}
		if err := h.awaitJobs(ctx, task, unit, systemd.Status.IsStopped); err != nil {
			return err
		}
	}
	return managed.Remove(ctx, h.Systemd, task, unit)
}
