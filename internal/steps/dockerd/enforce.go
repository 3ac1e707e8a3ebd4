package dockerd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
	"bootagent/internal/host/mounts"
	"bootagent/internal/host/systemd"
	"bootagent/internal/retry"
)

// enforce has the daemon running with the files as they are now.
func (s *step) enforce(ctx context.Context, task *bootstrap.Task, u *update) error {
	if u.Pending == nil && !s.isNeeded && len(task.Mounts) == 0 {
		return nil
	}
	if u.Pending != nil && u.Pending.Needs == restart && !task.DryRun {
		if err := s.Systemd.ReloadIfNeeded(ctx, dockerUnit, guardPath(dockerUnit), networkPath()); err != nil {
			return err
		}
	}
	status, err := s.unitStatus(ctx, task)
	switch {
	case err != nil:
		return err
	case status.Load != "loaded":
		if !s.isImplied {
			task.Log.Warn(fmt.Sprintf("%s; the settings take effect when Docker is first started", status))
		}
		if s.isNeeded && !task.DryRun && s.Docker.Ping(ctx) != nil {
			task.Log.Warn(fmt.Sprintf("%s, so what needs Docker waits for it until its timeout; install Docker with a packages entry", status))
		}
		return nil
	case !status.IsActive():
		if !s.isNeeded && status.FileState != "enabled" {
			return nil
		}
		return task.Change("start Docker", func() error { return s.start(ctx, task, s.Systemd.Start) })
	case u.Pending == nil || u.Pending.Outdated != 0 && u.Pending.Outdated != status.Started:
		return nil
	}
	u.Pending.Outdated = status.Started
	if err := u.save(task); err != nil {
		return err
	}
	if u.Pending.Needs == reload {
		return task.Change("reload Docker", func() error { return s.reload(ctx) })
	}
	return task.Change("restart Docker", func() error { return s.restart(ctx, task) })
}

// unitStatus waits out a start that is under way, which may have read the old settings.
func (s *step) unitStatus(ctx context.Context, task *bootstrap.Task) (status systemd.Status, err error) {
	err = task.Await(ctx, "Docker to start", func() (err error) {
		if status, err = s.Systemd.Status(ctx, dockerUnit); err == nil && status.Active == "activating" && status.Sub != "auto-restart" && !task.DryRun {
			return retry.Transient(errors.New(status.String()))
		}
		return err
	})
	return status, err
}

// start starts or restarts the daemon, after containerd, which its own guard may have held back.
func (s *step) start(ctx context.Context, task *bootstrap.Task, start func(context.Context, string) error) error {
	defer task.Waiting("Docker to start")()
	if status, err := s.Systemd.Status(ctx, containerdUnit); err == nil && status.FileState == "enabled" && len(task.Mounts) > 0 {
		if err := s.Systemd.Start(ctx, containerdUnit); err != nil && !systemd.IsQueued(err) {
			return err
		}
	}
	err := start(ctx, dockerUnit)
	switch {
	case err == nil, ctx.Err() != nil:
		return err
	case systemd.IsQueued(err):
		task.Log.Warn(err.Error())
		return nil
	}
	if _, missing := os.Stat(guardPath(dockerUnit)); missing == nil && s.isImplied && len(task.Mounts) == 0 {
		return fmt.Errorf("%w; an earlier config made it wait for a disk: declare that disk, or let go of it with docker: {}", err)
	}
	return retry.Transient(refusedTo("start", err.Error()))
}

func (s *step) restart(ctx context.Context, task *bootstrap.Task) error {
	status, err := s.Systemd.Status(ctx, containerdUnit)
	if err != nil {
		return err
	}
	if status.IsActive() && slices.ContainsFunc(task.Mounts, func(mount string) bool { return mounts.Within(containerdRoot, mount) }) {
		// Docker goes down first, since a restart of containerd may pass on to it and make two.
		if err := errors.Join(s.Systemd.Stop(ctx, dockerUnit), s.Systemd.Restart(ctx, containerdUnit)); err != nil {
			return err
		}
		return s.start(ctx, task, s.Systemd.Start)
	}
	return s.start(ctx, task, s.Systemd.Restart)
}

func (s *step) reload(ctx context.Context) error {
	asked := time.Now()
	if err := s.Systemd.Kill(ctx, dockerUnit, syscall.SIGHUP); err != nil {
		return err
	}
	err := s.Docker.AwaitReload(ctx, asked)
	if errors.Is(err, docker.ErrNotReloaded) {
		return refusedTo("reload", s.Systemd.Explain(ctx, dockerUnit))
	}
	return err
}
