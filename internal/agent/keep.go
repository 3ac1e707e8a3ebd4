package agent

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/retry"
)

// The delays between passes over steps that have failed.
const (
	firstRetry   = 5 * time.Second
	longestRetry = 5 * time.Minute
)

// keepInBackground runs keep until stop is called, which waits for it.
func (s *Service) keepInBackground(ctx context.Context, engine *bootstrap.Engine) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.keep(ctx, engine)
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// keep converges one config, and again whenever a retry or a refresh is due.
func (s *Service) keep(ctx context.Context, engine *bootstrap.Engine) {
	delays := retry.Backoff(firstRetry, longestRetry)
	var pass bootstrap.Pass
	for settled := false; ; {
		err := s.lockedPass(ctx, engine, pass, !settled)
		if ctx.Err() != nil {
			return
		}
		s.Lifecycle.Follow(engine)
		report := engine.Report()
		if !settled {
			s.logOutcome(report, err, false)
		}
		if err != nil && !errors.Is(err, bootstrap.ErrStepFailed) {
			s.Log.Error(err.Error())
		}
		settled = settled || err == nil
		notifyStatus(s.Monitor.Verdict().Report)
		// An idle process collects rarely, and would keep the pass's buffers from the workloads.
		debug.FreeOSMemory()

		var at time.Time
		at, pass.Again = engine.NextRefresh()
		if err == nil && !hasWorkLeft(report) {
			delays.Reset()
		} else if wait := delays.NextBackOff(); at.IsZero() || wait < time.Until(at) {
			s.Log.Info(fmt.Sprintf("trying what failed again in %s", wait.Round(time.Second)), "event", "retry")
			at, pass.Again = time.Now().Add(wait), nil
		}
		if !s.awaitPass(ctx, at, report.HoldsBack()) {
			return
		}
		if time.Now().Before(at) {
			pass.Again = nil
		}
	}
}

// awaitPass waits until at, unless that is zero, or until steps that are held back may run.
func (s *Service) awaitPass(ctx context.Context, at time.Time, holdsBack bool) (isDue bool) {
	var due <-chan time.Time
	if !at.IsZero() {
		due = time.After(time.Until(at))
	}
	waiting := ctx
	if holdsBack {
		var cancel context.CancelFunc
		waiting, cancel = s.Lifecycle.WhileInPool(ctx)
		defer cancel()
	}
	select {
	case <-due:
	case <-waiting.Done():
	}
	return ctx.Err() == nil
}

func (s *Service) lockedPass(ctx context.Context, engine *bootstrap.Engine, pass bootstrap.Pass, prune bool) error {
	engine.Prepare()
	unlock, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return s.converge(ctx, engine, pass, prune)
}

func hasWorkLeft(report bootstrap.Report) bool {
	for _, step := range report.Steps {
		if step.State == bootstrap.Failed || step.RefreshError != "" {
			return true
		}
	}
	return false
}
