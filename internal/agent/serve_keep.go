package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/memory"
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
	var retryAt time.Time
	for settled := false; ; {
		pruned, err := s.lockedPass(ctx, engine, pass, !settled && !pass.NoRetry)
		if ctx.Err() != nil {
			return
		}
		s.Lifecycle.Follow(engine)
		report := engine.Report()
		if !settled && !pass.NoRetry {
			outcome{report: report, err: err, pruned: pruned}.log(s.Log)
			settled = err == nil
		}
		if err != nil && !errors.Is(err, bootstrap.ErrStepFailed) {
			s.Log.Error(err.Error())
		}
		notifyStatus(s.Monitor.Verdict().Report)
		memory.Release()

		switch {
		case err == nil && settled && !hasWorkLeft(report):
			delays.Reset()
			retryAt = time.Time{}
		case retryAt.IsZero() || !pass.NoRetry:
			wait := delays.NextBackOff()
			s.Log.Info(fmt.Sprintf("trying what failed again in %s", wait.Round(time.Second)), "event", "retry")
			retryAt = time.Now().Add(wait)
		}
		if pass = s.nextPass(ctx, engine, retryAt); ctx.Err() != nil {
			return
		}
	}
}

// nextPass waits for the retry or the next refresh. Each has its own clock, so neither hurries the other.
func (s *Service) nextPass(ctx context.Context, engine *bootstrap.Engine, retryAt time.Time) (pass bootstrap.Pass) {
	refreshAt, refreshed := engine.NextRefresh()
	leftPool := ctx
	if engine.Report().HoldsBack() {
		var cancel context.CancelFunc
		leftPool, cancel = s.Lifecycle.WhileInPool(ctx)
		defer cancel()
	}
	select {
	case <-alarm(retryAt):
	case <-alarm(refreshAt):
	case <-leftPool.Done():
	}
	if isDue(refreshAt) {
		pass.Again, pass.NoRetry = refreshed, !isDue(retryAt)
	}
	return pass
}

// alarm never fires for the zero time.
func alarm(at time.Time) <-chan time.Time {
	if at.IsZero() {
		return nil
	}
	return time.After(time.Until(at))
}

func isDue(at time.Time) bool { return !at.IsZero() && !time.Now().Before(at) }

func (s *Service) lockedPass(ctx context.Context, engine *bootstrap.Engine, pass bootstrap.Pass, prune bool) (pruned []bootstrap.Change, _ error) {
	engine.Prepare()
	unlock, err := s.lock(ctx)
	if err != nil {
		return nil, err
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
