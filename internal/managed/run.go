package managed

import (
	"context"

	"bootagent/internal/health"
	"bootagent/internal/host/systemd"
	"bootagent/internal/service"
)

// Start starts the unit if it is down, and otherwise has it take up what has changed.
func (in *Installed) Start(ctx context.Context, spec service.Spec, prober *health.Prober) error {
	entry := in.unit.entry()
	status, err := in.client.Status(ctx, entry)
	if err != nil {
		return err
	}
	if ran, err := in.task.Run.Load(ranKind, entry, new(bool)); err != nil {
		return err
	} else if status.IsActive() || ran && status.HasRun() {
		return in.refresh(ctx, spec, prober)
	}
	// One that is on its way up may have read the old files.
	job := in.client.Start
	if status.Active == "activating" && in.record.Running != in.definition {
		job = in.client.Restart
	}
	err = in.task.Change("start "+entry, func() error {
		err := in.await(ctx, job)
		// Whether an early exit fails the job is a race. AwaitReady gives every crash the same patience.
		if status, _ := in.client.Status(ctx, entry); status.IsRestarting() {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return in.upToDate()
}

// Refresh has a running unit take up what has changed, and leaves a stopped one so.
func (in *Installed) Refresh(ctx context.Context, spec service.Spec, prober *health.Prober) error {
	status, err := in.client.Status(ctx, in.unit.entry())
	if err != nil {
		return err
	} else if status.IsStopped() {
		return in.upToDate()
	}
	return in.refresh(ctx, spec, prober)
}

// Stop stops the unit, and its timer.
func (in *Installed) Stop(ctx context.Context) error {
	if err := Stop(ctx, in.client, in.task, in.unit.entry()); err != nil || in.unit.Timer == nil {
		return err
	}
	return Stop(ctx, in.client, in.task, in.unit.Name)
}

// await runs a job on the unit, unless the wait could be a deadlock.
func (in *Installed) await(ctx context.Context, job func(context.Context, string) error) error {
	entry := in.unit.entry()
	done := in.task.Waiting(entry + " to start")
	err := job(ctx, entry)
	done()
	if in.queued = systemd.IsQueued(err); in.queued {
		in.task.Log.Warn(err.Error() + "; bootagent does not wait for it, since that unit may be waiting for bootagent")
		return nil
	} else if err != nil {
		return err
	}
	if status, err := in.client.Status(ctx, entry); err != nil || !status.HasRun() {
		return err
	}
	return in.task.Run.Save(ranKind, entry, true)
}

// upToDate records that no process runs with older settings or inputs.
func (in *Installed) upToDate() error {
	if !in.task.DryRun {
		if err := in.task.Run.Save(seenKind, in.unit.Name, true); err != nil {
			return err
		}
	}
	if in.record.Running != in.definition {
		in.record.Running = in.definition
		if err := in.record.save(in.task, in.unit.Name); err != nil {
			return err
		}
	}
	return service.SawInputs(in.task)
}
