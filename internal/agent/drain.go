package agent

import (
	"context"
	"errors"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/retry"
)

// drainPoll is how often a command looks at what another process does about a drain.
const drainPoll = 200 * time.Millisecond

// DrainOptions are the flags of drain.
type DrainOptions struct {
	Timeout          time.Duration
	KeepRegistration bool
}

// Drain has the service drain the VM, and follows it. While there is no service, it does the work itself.
func (a *Agent) Drain(ctx context.Context, options DrainOptions) (bootstrap.DrainReport, error) {
	if err := a.Lifecycle.Request(options.Timeout, options.KeepRegistration); err != nil {
		return bootstrap.DrainReport{}, withRootHint(err)
	}
	for shown := ""; ctx.Err() == nil; _ = retry.Sleep(ctx, drainPoll) {
		isServed, err := a.wakeService()
		if err == nil && !isServed {
			err = a.drainAlone(ctx)
		}
		progress := a.Lifecycle.Progress()
		switch {
		case err != nil || progress.Done:
			return progress, err
		case a.Lifecycle.Reason() == "":
			return progress, errors.New("the drain was undone before it was over")
		case isServed && progress.Stage != shown && progress.Stage != "":
			a.Log.Info(progress.Stage, "step", "lifecycle", "event", "drain_stage")
			shown = progress.Stage
		}
	}
	return bootstrap.DrainReport{}, ctx.Err()
}

func (a *Agent) drainAlone(ctx context.Context) error {
	engine, err := a.endingEngine(ctx)
	if err != nil {
		return err
	}
	defer a.pollNotices(ctx)()
	return a.drain(ctx, engine)
}

func (a *Agent) drain(ctx context.Context, engine *bootstrap.Engine) error {
	a.Lifecycle.Begin(engine)
	unlock, err := a.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	defer a.publishStatus(engine)()
	a.Lifecycle.Drain(ctx, engine)
	return nil
}

// Undo takes back a drain by hand, and waits until the VM is ready again or has failed.
func (a *Agent) Undo(ctx context.Context) (wasDrained bool, err error) {
	wasDrained = a.Lifecycle.Reason() != ""
	if err := a.Lifecycle.Undo(); err != nil {
		_, _ = a.wakeService() // Its deadline may have changed.
		return true, withRootHint(err)
	}
	for ; ctx.Err() == nil; _ = retry.Sleep(ctx, drainPoll) {
		isServed, err := a.wakeService()
		if status, _ := ReadStatus(a.Run.Dir()); err != nil || status.State != bootstrap.Draining {
			return wasDrained, err
		}
		if wasDrained = true; isServed {
			continue
		}
		if config, found := a.configInForce(); found {
			return true, a.unlessDraining(ctx, func(ctx context.Context) error { return a.apply(ctx, config, ApplyOptions{}) })
		}
		return true, a.Apply(ctx, ApplyOptions{})
	}
	return true, ctx.Err()
}

// unlessDraining keeps a converge from starting what a drain stops, and from holding the lock that it needs.
func (a *Agent) unlessDraining(ctx context.Context, converge func(context.Context) error) (err error) {
	if a.Lifecycle.Reason() == "" {
		defer a.pollNotices(ctx)()
		ctx, cancel := a.Lifecycle.WhileReasonIs(ctx, "")
		defer cancel()
		if err = converge(ctx); err == nil {
			return nil
		}
	}
	if reason := a.Lifecycle.Reason(); reason != "" {
		return errors.New("this VM is out of service, because " + reason + "; bootagent drain --undo ends a drain by hand")
	}
	return err
}

// pollNotices stands in for wakeSignal outside the service.
func (a *Agent) pollNotices(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for retry.Sleep(ctx, drainPoll) == nil {
			a.Lifecycle.Wake()
		}
	}()
	return stop
}
