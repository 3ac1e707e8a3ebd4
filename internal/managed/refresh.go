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
