package runners

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/forge/github"
	"bootagent/internal/managed"
	"bootagent/internal/retry"
)

var _ interface {
	runner
	bootstrap.Ephemeral
} = (*githubRunner)(nil)

// askAgain spaces the questions whose answer only time changes. A fleet shares one rate limit.
const askAgain = 2 * time.Second

const jobToEnd = "a running job to end"

// own loads the listener, without a record that came with another VM's disk.
func (r *githubRunner) own(ctx context.Context, task *bootstrap.Task) (*listener, error) {
	l, err := r.loadListener(task, r.name)
	if err != nil || l.record.Instance == "" || l.boot.Started {
		return l, err
	}
	instance, err := r.InstanceID(ctx)
	if instance != l.record.Instance {
		l.record = githubRecord{}
	}
	return l, err
}

// Drain deletes the runner if it may, since GitHub has no other way to keep jobs from it.
func (r *githubRunner) Drain(ctx context.Context, task *bootstrap.Task) error {
	l, err := r.own(ctx, task)
	if err != nil {
		return err
	}
	if task.KeepsRegistration {
		return l.drain(ctx, nil)
	}
	return l.drain(ctx, r.api(l.record.URL))
}

func (r *githubRunner) Stop(ctx context.Context, task *bootstrap.Task) error {
	l, err := r.loadListener(task, r.name)
	if err != nil {
		return managed.Stop(ctx, r.Systemd, task, l.unit)
	}
	_, err = l.isBusy(context.WithoutCancel(ctx)) // A job that is cut short spends the runner too.
	return errors.Join(err, l.stop(ctx))
}

func (r *githubRunner) Deregister(ctx context.Context, task *bootstrap.Task) error {
	l, err := r.own(ctx, task)
	if err != nil {
		return err
	}
	return l.deregister(ctx, r.api(l.record.URL))
}

// drain stops the listener between jobs. Without an api, one that is assigned at that very moment is lost.
func (l *listener) drain(ctx context.Context, api *github.Client) error {
	status, err := l.Systemd.Status(ctx, l.unit)
	if err != nil || status.IsAtRest() {
		return err
	}
	return l.task.Change("drain "+l.unit, func() error {
		if api != nil {
			if err := l.deleteWhenIdle(ctx, api); ctx.Err() != nil {
				return jobsOutlasted(ctx)
			} else if err != nil {
				l.task.Log.Warn("draining without GitHub's help: " + err.Error())
			}
		}
		isBusy, err := l.isBusy(ctx)
		if isBusy && err == nil {
			done := l.task.Waiting(jobToEnd)
			err = l.awaitIdle(ctx)
			done()
		}
		if err != nil {
			return err
		}
		return l.stop(ctx)
	})
}

// deleteWhenIdle asks again when the job has ended here, and not all the while that it runs.
func (l *listener) deleteWhenIdle(ctx context.Context, api *github.Client) error {
	if err := l.setBoot(githubBoot{Started: l.boot.Started}); err != nil { // The listener will exit, and not of its own accord.
		return err
	}
	err := l.deregister(ctx, api)
	if errors.Is(err, github.ErrBusy) {
		defer l.task.Waiting(jobToEnd)()
	}
	for delays := retry.Backoff(100*time.Millisecond, askAgain); errors.Is(err, github.ErrBusy); err = l.deregister(ctx, api) {
		isBusy, err := l.isBusy(ctx)
		if err = errors.Join(err, l.sawJob()); err == nil && isBusy {
			delays.Reset()
			err = l.awaitIdle(ctx)
		} else if err == nil {
			err = retry.Sleep(ctx, delays.NextBackOff())
		}
		if err != nil {
			return err
		}
	}
	return err
}

// stop cancels any job, and ends what jobs have left running.
func (l *listener) stop(ctx context.Context) error {
	last := context.WithoutCancel(ctx)
	status, err := l.Systemd.Status(last, l.unit)
	if err == nil && !status.IsStopped() {
		err = l.setBoot(githubBoot{Started: l.boot.Started})
	}
	err = errors.Join(err, managed.Stop(ctx, l.Systemd, l.task, l.unit))
	if !l.task.DryRun {
		_ = l.Systemd.KillAll(last, l.unit, syscall.SIGKILL) // Mostly there is nothing left.
	}
	return err
}

// deregister deletes the runner that this VM made. One that was handed over is its maker's to delete.
func (l *listener) deregister(ctx context.Context, api *github.Client) error {
	if l.record.URL == "" || l.record.Name == "" {
		return nil
	} else if api == nil {
		return fmt.Errorf("there are no credentials with which to delete the runner %s at %s; GitHub drops it within 14 days", l.record.Name, l.record.URL)
	}
	var err error
	if l.record.ID != 0 {
		err = l.task.Change("delete the runner "+l.record.Name+" at "+l.record.URL, func() error { return api.Delete(ctx, l.record.ID) })
	} else if !l.task.DryRun { // It was asked for, and may never have been made.
		err = l.freeName(ctx, api)
	}
	// One that has the name and is online is not the one that this VM asked for.
	if l.task.DryRun || err != nil && !errors.Is(err, github.ErrNameTaken) {
		return err
	}
	l.record.Spent = l.isSpent()
	l.record.ID, l.record.Name, l.record.JITConfig = 0, "", ""
	return l.save()
}
