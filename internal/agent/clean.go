package agent

import (
	"context"
	"errors"
	"fmt"
	"os"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/systemd"
)

// CleanOptions are the flags of clean.
type CleanOptions struct{ DryRun, Force bool }

// Clean leaves the machine as fit for an image as the agent can make it.
func (a *Agent) Clean(ctx context.Context, manager *systemd.Client, options CleanOptions) error {
	if !options.DryRun {
		if err := a.stopService(ctx, manager); err != nil {
			return err
		}
		unlock, err := a.lock(ctx)
		if err != nil {
			return err
		}
		defer unlock()
	}
	hasher, err := a.State.Hasher(false)
	if err != nil {
		return withRootHint(err)
	}
	sections := a.Config.Sections()
	env := bootstrap.Env{Log: a.Log, Redactor: a.Redactor, Hasher: hasher, State: a.State, Run: a.Run, DryRun: options.DryRun}
	bounded, cancel := context.WithTimeout(ctx, bootstrap.DefaultTimeout)
	defer cancel()
	takenDown, err := bootstrap.CleanSections(bounded, sections, env)
	if err != nil && options.Force && ctx.Err() == nil {
		a.Log.Warn("going on, so see to this by hand: " + err.Error())
	} else if err != nil {
		return fmt.Errorf("%w; the credentials are still here, so run it again, or pass --force to remove them all the same", err)
	}
	removed, err := bootstrap.CleanRecords(sections, env)
	if err != nil {
		return withRootHint(err)
	}
	if options.DryRun {
		for _, change := range append(takenDown, removed...) {
			a.Log.Info("would " + change.Summary)
		}
		return nil
	}
	if err := os.Remove(statusPath(a.Run.Dir())); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	a.Log.Info("clean; the system's own identity is left to cloud-init clean, and to emptying /etc/machine-id")
	return nil
}

// stopService keeps the service from putting back what is removed. It stays enabled for the next boot.
func (a *Agent) stopService(ctx context.Context, manager *systemd.Client) error {
	pid, found, err := a.servicePID()
	if err != nil || !found {
		return err
	}
	if status, err := manager.Status(ctx, systemd.AgentUnit); err != nil || pid == 0 || status.MainPID != pid {
		return fmt.Errorf("bootagent run is at work in %s, as process %d; stop it first", a.Run.Dir(), pid)
	}
	a.Log.Info("stop " + systemd.AgentUnit)
	return manager.Stop(ctx, systemd.AgentUnit)
}
