package runners

import (
	"context"
	"errors"
	"syscall"

	"bootagent/internal/bootstrap"
	"bootagent/internal/forge/gitlab"
	"bootagent/internal/host/systemd"
	"bootagent/internal/managed"
)

// Drain drains every runner in the config.toml, since they are one process.
func (r *gitlabRunner) Drain(ctx context.Context, task *bootstrap.Task) error {
	unit := gitlabUnit(string(r.spec.ConfigPath))
	status, err := r.Systemd.Status(ctx, unit)
	if err == nil && !status.IsAtRest() {
		err = task.Change("drain "+unit, func() error { return r.drain(ctx, task, unit) })
	}
	return errors.Join(err, r.keepRotated(ctx, task))
}

// drain never cuts a job short: if ctx ends first, the unit is left draining.
func (h *gitlabHost) drain(ctx context.Context, task *bootstrap.Task, unit string) error {
	if err := h.Systemd.BeginStop(ctx, unit); err != nil {
		return err
	}
	return h.awaitJobs(ctx, task, unit, systemd.Status.IsStopped)
}

func (r *gitlabRunner) Stop(ctx context.Context, task *bootstrap.Task) error {
	unit := gitlabUnit(string(r.spec.ConfigPath))
	status, err := r.Systemd.Status(context.WithoutCancel(ctx), unit)
	if err != nil || status.IsStopped() {
		return err
	}
	return task.Change("abort the jobs of "+unit, func() error { return managed.Abort(ctx, r.Systemd, unit, syscall.SIGTERM) })
}

// keepRotated saves a rotated token for the next boot, in which /etc may be empty.
func (r *gitlabRunner) keepRotated(ctx context.Context, task *bootstrap.Task) error {
	e, err := r.enrol(context.WithoutCancel(ctx), task)
	if err != nil || r.spec.Store == "" || e.record.Rotated.Token == "" || e.record.Origin != e.origin() || ctx.Err() != nil {
		return err
	}
	// The stored token died with the rotation.
	if _, err = e.known(ctx); err == nil {
		_, err = e.publish(ctx)
	}
	return err
}

func (r *gitlabRunner) Deregister(ctx context.Context, task *bootstrap.Task) error {
	e, err := r.enrol(ctx, task)
	if err == nil {
		err = e.deleteUnanswered(ctx)
	}
	if err == nil {
		err = r.deleteRetired(ctx, task, r.name, &e.record)
	}
	if err != nil || e.record.InUse == "" {
		return err
	}
	return r.deregister(ctx, task, r.name, &e.record, e.record.latest(e.inFile))
}

// deregister takes a record of this instance off GitLab.
func (h *gitlabHost) deregister(ctx context.Context, task *bootstrap.Task, name string, record *gitlabRecord, token credential) error {
	api := h.api(record.URL)
	if !record.Owned || record.Kept.Token == "" {
		return task.Change("remove this VM from its runner, which others may use", func() error {
			if token.Token == "" {
				return nil
			}
			return api.DeleteManager(ctx, token.secret(), systemID(record.Instance))
		})
	}
	return task.Change("delete the runner at "+record.URL, func() error {
		if err := deleteOwned(ctx, api, record.Kept, record.Rotated); err != nil {
			return err
		}
		h.editing.Lock()
		defer h.editing.Unlock()
		if _, err := h.takeOut(task, name, record); err != nil {
			return err
		}
		return forget(task, name)
	})
}

// deleteOwned deletes a runner by its own token, or by a later one that proves to be that runner's.
func deleteOwned(ctx context.Context, api *gitlab.Client, kept, rotated credential) error {
	if rotated.Token != "" {
		found, err := api.Verify(ctx, rotated.secret())
		if err == nil && (found.ID == 0 || found.ID == kept.ID) {
			kept = rotated
		} else if err != nil && !errors.Is(err, gitlab.ErrDeadToken) {
			return err
		}
	}
	return api.Delete(ctx, kept.secret())
}

// deleteRetired deletes the runners that an earlier config made, once they run no job.
func (h *gitlabHost) deleteRetired(ctx context.Context, task *bootstrap.Task, name string, record *gitlabRecord) error {
	if len(record.Retired) == 0 {
		return nil
	}
	return task.Change("delete the runner that this one replaces", func() error {
		if err := h.recycle(ctx, task, gitlabUnit(record.ConfigPath)); err != nil {
			return err
		}
		for _, old := range record.Retired {
			if err := deleteOwned(ctx, h.api(old.URL), old.Kept, old.Rotated); err != nil {
				return err
			}
		}
		record.Retired = nil
		return record.save(task, name)
	})
}

func forget(task *bootstrap.Task, name string) error {
	if task.DryRun {
		return nil
	}
	return errors.Join(task.Run.Delete(admissionKind, name), task.State.Delete(gitlabKind, name))
}
