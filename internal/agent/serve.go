package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/health"
	"bootagent/internal/retry"
)

// The delays between passes over steps that have failed.
const (
	firstRetry   = 5 * time.Second
	longestRetry = 5 * time.Minute
)

// Service is the agent as a daemon.
type Service struct {
	*Agent
	Monitor *health.Monitor
	// Reload has the config read again.
	Reload <-chan os.Signal
}

// Serve converges, retries what failed and refreshes, until ctx ends.
func (s *Service) Serve(ctx context.Context) error {
	// First, so that nothing which is ordered after the agent waits for the converge.
	notifyReady()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go feedWatchdog(ctx)

	engine, err := s.firstEngine(ctx)
	if err != nil {
		return ignoreCancel(ctx, err)
	}
	s.Monitor.Follow(engine)
	go s.Monitor.Poll(ctx)
	for {
		stop := s.keepInBackground(ctx, engine)
		graph := s.nextConfig(ctx, engine)
		stop()
		if graph == nil {
			return nil
		}
		next, err := s.newEngine(graph, false)
		if err != nil {
			return err
		}
		next.Inherit(engine.Report())
		engine = next
		s.Monitor.Follow(engine)
	}
}

func ignoreCancel(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *Service) firstEngine(ctx context.Context) (*bootstrap.Engine, error) {
	earlier, noEarlier := ReadStatus(s.Run.Dir())
	if noEarlier != nil {
		s.writeStatus(configReport(bootstrap.Booting, bootstrap.StepReport{State: bootstrap.Running, Waiting: "waiting for the config to be read"}))
	}
	graph, err := s.Config.loadToApply(ctx, s.Log)
	if err != nil {
		if ctx.Err() == nil {
			s.writeStatus(configReport(bootstrap.Broken, bootstrap.StepReport{State: bootstrap.Failed, Error: err.Error()}))
		}
		return nil, err
	}
	// Making the hash key must not race with an apply's. With an earlier status, there is a key.
	if noEarlier != nil {
		unlock, err := s.lock(ctx)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	engine, err := s.newEngine(graph, false)
	if err == nil {
		engine.Inherit(earlier.Report)
	}
	return engine, err
}

// nextConfig waits for a reload that gives a valid config, and returns nil when ctx ends.
func (s *Service) nextConfig(ctx context.Context, engine *bootstrap.Engine) *bootstrap.Graph {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.Reload:
		}
		s.Log.Info("reading the config again", "event", "reload")
		graph, err := s.Config.loadToApply(ctx, s.Log)
		if err == nil || ctx.Err() != nil {
			return graph
		}
		s.Log.Error("the running config stays in force, because the new one was refused:\n"+err.Error(), "event", "reload_failed")
		engine.SetReloadError(s.Redactor.Redact(err.Error()))
		s.writeStatus(engine.Report())
	}
}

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
		report := engine.Report()
		if !settled {
			s.logOutcome(report, err, false)
		}
		if err != nil && !errors.Is(err, bootstrap.ErrStepFailed) {
			s.Log.Error(err.Error())
		}
		settled = settled || err == nil
		notifyStatus(s.Monitor.Verdict().Report)

		var at time.Time
		at, pass.Again = engine.NextRefresh()
		if err == nil && !hasWorkLeft(report) {
			delays.Reset()
		} else if wait := delays.NextBackOff(); at.IsZero() || wait < time.Until(at) {
			s.Log.Info(fmt.Sprintf("trying what failed again in %s", wait.Round(time.Second)), "event", "retry")
			at, pass.Again = time.Now().Add(wait), nil
		}
		if at.IsZero() || retry.Sleep(ctx, time.Until(at)) != nil {
			return
		}
	}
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
