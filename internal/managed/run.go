package managed

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/health"
	"bootagent/internal/host/mounts"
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
	if err := in.task.Change("start "+entry, func() error { return in.await(ctx, job) }); err != nil {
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

func (in *Installed) refresh(ctx context.Context, spec service.Spec, prober *health.Prober) error {
	restart := func() error { return in.await(ctx, in.client.Restart) }
	if in.unit.Restart != nil {
		restart = func() error { return in.unit.Restart(ctx) }
	}
	switch {
	case in.record.Running != in.definition && (in.unit.Timer != nil || !spec.OnChange.IsNone()):
		if err := in.task.Change("restart "+in.unit.entry()+", because its settings or secrets changed", restart); err != nil {
			return err
		}
		return in.upToDate()
	case in.unit.Timer != nil:
		return nil // Each run reads its files afresh.
	}
	if err := in.noticeRewrites(ctx); err != nil {
		return err
	}
	return spec.React(ctx, in.task, prober, service.Controls{
		Restart: restart,
		Signal:  func(signal syscall.Signal) error { return in.client.Kill(ctx, in.unit.Name, signal) },
		MustRestart: func(path string) bool {
			return mounts.Within(in.unit.Program, path) || mounts.Within(path, systemd.UnitDir)
		},
	})
}

// noticeRewrites covers a machine that loses /etc at each boot: someone else's unit starts without
// its files, which then come back with the content that it saw in the last boot.
func (in *Installed) noticeRewrites(ctx context.Context) error {
	if seen, err := in.task.Run.Load(seenKind, in.unit.Name, new(bool)); err != nil || seen || !in.unit.Foreign || in.task.DryRun {
		return err
	}
	status, err := in.client.Status(ctx, in.unit.Name)
	if err == nil && slices.ContainsFunc(in.task.Inputs, func(input bootstrap.Input) bool {
		info, err := os.Stat(input.Path)
		return err == nil && time.Since(info.ModTime()) < status.Uptime
	}) {
		err = service.Forget(in.task, in.task.ID)
	}
	if err != nil {
		return err
	}
	return in.task.Run.Save(seenKind, in.unit.Name, true)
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
