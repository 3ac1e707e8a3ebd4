package runners

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"bootagent/internal/forge/github"
	"bootagent/internal/retry"
)

// settle leaves the listener with one registration, which is this VM's and is what the config asks for.
func (r *githubRunner) settle(ctx context.Context, l *listener, wanted wish) error {
	isSameText := l.record.Handed != "" && l.record.Handed == wanted.record.Handed
	if l.record.Instance != "" && l.record.Instance != wanted.record.Instance {
		if isSameText && !wanted.JITConfig.IsEmpty() {
			return fmt.Errorf("registration is the just-in-time config of %s, from whose disk this VM was made; hand each VM its own", l.record.Instance)
		}
		logClone(l.task, l.record.Instance)
		l.record, isSameText = githubRecord{Directory: l.record.Directory}, false
	}
	status, err := r.Systemd.Status(ctx, l.unit)
	if err != nil {
		return err
	}
	isSame, isRunning := l.record.Options == wanted.record.Options, !status.IsStopped()
	if isSame && l.record.ID == 0 && l.record.Name != "" && wanted.JITConfig.IsEmpty() && r.spec.Mode != "jit" {
		_ = l.adopt() // The agent may have died just after the listener had registered.
	}
	if _, err := l.isBusy(ctx); err != nil {
		return err
	}
	switch {
	case isRunning && (l.isSpent() || isSame && l.record.OneJob && l.record.ID != 0):
		return nil // Its job is the last, whatever has changed.
	case isSameText && l.isSpent():
		return errors.New("registration was for one job, which has run; replace this VM, or hand it a new registration")
	case isSame && l.record.ID != 0 && !l.isSpent() && l.isConfigured():
		if isKnown, err := r.isKnown(ctx, l, isRunning); isKnown || err != nil {
			return err
		}
		l.task.Log.Warn("GitHub no longer knows this VM's runner, so it is replaced")
	}
	if err := r.releaseDirectory(ctx, l.task, wanted); err != nil {
		return err
	}
	if err := r.retire(ctx, l, wanted); err != nil {
		return err
	}
	if l.record.ID != 0 && l.record.Name == wanted.record.Name {
		wanted.Switches = append(wanted.Switches, "replace") // The name is this VM's own.
	}
	return l.task.Change(strings.TrimSuffix("register the runner at "+wanted.record.URL, " at "), func() error { return r.register(ctx, l, wanted) })
}

// isKnown asks GitHub if it can. An outage does not fail a runner that is up.
func (r *githubRunner) isKnown(ctx context.Context, l *listener, isRunning bool) (bool, error) {
	api := r.api(l.record.URL)
	if api == nil || l.task.DryRun {
		return true, nil
	}
	runner, err := api.Get(ctx, l.record.ID)
	if err != nil && isRunning && retry.IsTransient(err) && ctx.Err() == nil {
		l.task.Log.Warn("going on with the runner that is up: " + err.Error())
		return true, nil
	}
	return runner != nil, err
}

// retire ends the runner on record, after its job.
func (r *githubRunner) retire(ctx context.Context, l *listener, wanted wish) error {
	api := r.api(l.record.URL)
	if next := r.api(wanted.record.URL); next != nil && l.record.ID != 0 && !l.task.DryRun {
		// A mistake in the new url or credentials must not cost the runner that works.
		if _, err := next.Find(ctx, wanted.record.Name); err != nil {
			return err
		}
	}
	if err := l.drain(ctx, api); err != nil {
		return err
	}
	if err := l.deregister(ctx, api); retry.IsTransient(err) || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	} else if err != nil {
		l.task.Log.Warn("the runner that this one replaces stays in GitHub, offline: " + err.Error())
	}
	if err := clearRegistration(l.task, wanted.record.Directory); err != nil || l.record.Directory == wanted.record.Directory {
		return err
	}
	return clearRegistration(l.task, l.record.Directory)
}

// freeName deletes an offline runner that has the name, such as one whose creation was never answered.
func (l *listener) freeName(ctx context.Context, api *github.Client) error {
	holder, err := api.Find(ctx, l.record.Name)
	if err != nil || holder == nil {
		return err
	} else if holder.IsInUse() {
		return retry.After(fmt.Errorf("%w and is online: %s; give each VM its own name, or leave name out", github.ErrNameTaken, holder.Name), askAgain)
	}
	return l.task.Change(fmt.Sprintf("delete the offline runner %d, which has the name %s", holder.ID, holder.Name), func() error { return api.Delete(ctx, holder.ID) })
}
