package managed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/systemd"
)

// killPatience is how long a killed unit gets to vanish, after the caller's own time has run out.
const killPatience = 5 * time.Second

// Stop stops a unit with its own signal and grace period, and kills it if ctx ends first.
func Stop(ctx context.Context, client *systemd.Client, task *bootstrap.Task, unit string) error {
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), killPatience)
	defer cancel()
	if status, err := client.Status(last, unit); err != nil || status.IsAtRest() {
		return err
	}
	return task.Change("stop "+unit, func() error {
		defer task.Waiting(unit + " to stop")()
		if err := client.Stop(ctx, unit); err == nil || ctx.Err() == nil {
			return err
		}
		return kill(ctx, client, unit)
	})
}

// Abort signals the main process of a unit that is slow to stop, and kills the unit if ctx ends first.
func Abort(ctx context.Context, client *systemd.Client, unit string, signal syscall.Signal) error {
	err := client.BeginStop(ctx, unit)
	if err == nil {
		_ = client.Kill(ctx, unit, signal) // It may have ended by itself.
		err = client.Await(ctx, unit, systemd.Status.IsStopped)
	}
	if err == nil || ctx.Err() == nil {
		return err
	}
	return kill(ctx, client, unit)
}

func kill(ctx context.Context, client *systemd.Client, unit string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killPatience)
	defer cancel()
	if err := client.BeginStop(ctx, unit); err != nil {
		return err
	}
	_ = client.KillAll(ctx, unit, syscall.SIGKILL) // It may have ended by itself.
	return client.Await(ctx, unit, systemd.Status.IsStopped)
}

// StopWorkload stops a unit and its timer if they are the agent's, or if the unit uses a managed disk.
// Any other, such as sshd, belongs to the system.
func StopWorkload(ctx context.Context, client *systemd.Client, task *bootstrap.Task, unit string) error {
	r, err := load(task, unit)
	if err != nil || !r.Own && !r.OnDisk {
		return err
	}
	if timer := timerName(unit); slices.Contains(r.Files, systemd.UnitPath(timer)) {
		if err := Stop(ctx, client, task, timer); err != nil {
			return err
		}
	}
	return Stop(ctx, client, task, unit)
}

// Mask stops a unit and makes it impossible to start.
func Mask(ctx context.Context, client *systemd.Client, task *bootstrap.Task, unit string) error {
	r, err := load(task, unit)
	if err == nil && len(r.Files) > 0 {
		err = Remove(ctx, client, task, unit)
	}
	if err != nil {
		return err
	}
	status, err := client.Status(ctx, unit)
	if err != nil {
		return err
	}
	// A mask that was there before is not the agent's to undo.
	if isMasked := status.Load == "masked"; !isMasked || r.Masked && r.Step != task.ID {
		if err = (record{Step: task.ID, Masked: true}).save(task, unit); err == nil && !isMasked {
			err = task.Change("mask "+unit, func() error { return client.Mask(ctx, unit) })
		}
	}
	if err != nil {
		return err
	}
	return Stop(ctx, client, task, unit)
}

// Remove undoes what the agent did to a unit. Someone else's keeps running, without the drop-in from its next start.
func Remove(ctx context.Context, client *systemd.Client, task *bootstrap.Task, unit string) error {
	r, err := load(task, unit)
	if err == nil {
		err = removeFiles(ctx, client, task, r.Files)
	}
	if err == nil && r.Masked {
		err = task.Change("unmask "+unit, func() error { return client.Unmask(ctx, unit) })
	}
	if err != nil || task.DryRun {
		return err
	}
	return errors.Join(os.RemoveAll(runDir(task, unit)), task.State.Delete(recordKind, unit))
}

// removeFiles goes backwards, so that a timer stops before its service, and both before their secrets go.
func removeFiles(ctx context.Context, client *systemd.Client, task *bootstrap.Task, paths []string) error {
	for _, path := range slices.Backward(paths) {
		current, err := atomicfile.Read(path)
		if isUnitFile := strings.HasPrefix(path, systemd.UnitDir+"/"); err != nil || isUnitFile && current.Info != nil && !systemd.IsOurs(current.Content) {
			continue // Someone else has taken the path over.
		}
		if filepath.Dir(path) == systemd.UnitDir {
			if err := Stop(ctx, client, task, filepath.Base(path)); err != nil {
				return err
			}
		}
		if current.Info != nil {
			if err := task.Change("remove "+path, func() error { return os.Remove(path) }); err != nil {
				return fmt.Errorf("remove a unit's file: %w", err)
			}
		}
	}
	if len(paths) == 0 || task.DryRun {
		return nil
	}
	return client.DaemonReload(ctx)
}
