package agent

import (
	"context"
	"os"

	"bootagent/internal/bootstrap"
	"bootagent/internal/health"
)

// Service is the agent as a daemon.
type Service struct {
	*Agent
	Monitor *health.Monitor
	// Reload has the config read again.
	Reload <-chan os.Signal

	// engine is nil until there is a config.
	engine *bootstrap.Engine
	// isReloadDue is set when the service has started without waiting for the config's source.
	isReloadDue bool
}

// Serve keeps the VM at work while no notice is in force, and drained while one is, until stop
// ends. If that is because the machine shuts down, it drains first.
func (s *Service) Serve(stop context.Context) error {
	ctx, exit := context.WithCancel(context.WithoutCancel(stop))
	defer exit()
	leave, err := s.announce(ctx)
	if err != nil {
		return err
	}
	defer leave()
	defer s.publishProbes()()
	// Only now, so that a command which follows the unit's start finds the service.
	// No later, so that nothing which is ordered after the agent waits for the converge.
	notifyReady()
	go feedWatchdog(ctx)
	s.Lifecycle.Watch(ctx, s.Monitor)
	defer context.AfterFunc(stop, func() {
		if s.Lifecycle.NoticeShutdown(ctx) {
			extendStop(ctx)
		}
		exit()
	})()

	for ctx.Err() == nil {
		if s.Lifecycle.Reason() == "" {
			err = s.work(ctx)
		} else {
			err = s.stayDrained(ctx, exit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) follow(ctx context.Context, engine *bootstrap.Engine) {
	s.Monitor.Follow(engine)
	s.Lifecycle.Follow(engine)
	if s.engine == nil {
		go s.Monitor.Poll(ctx)
	}
	s.engine = engine
}

// work converges one config after another, until a notice comes or life ends.
func (s *Service) work(life context.Context) error {
	ctx, cancel := s.Lifecycle.WhileReasonIs(life, "")
	defer cancel()
	engine, err := s.firstEngine(ctx)
	if err != nil && s.Lifecycle.Reason() != "" {
		return nil // A drain needs no config.
	} else if err != nil {
		return ignoreCancel(ctx, err)
	}
	for {
		s.follow(life, engine)
		stop := s.keepInBackground(ctx, engine)
		config, ok := s.nextConfig(ctx, engine)
		if !ok && life.Err() == nil {
			s.Lifecycle.Begin(engine) // A step may take a while to give up.
		}
		if stop(); !ok {
			return nil
		}
		if engine, err = s.newEngine(config.graph, false); err != nil {
			return err
		}
		engine.Succeed(s.engine)
		s.putInForce(config)
	}
}

// stayDrained drains, and returns when the notices change.
func (s *Service) stayDrained(ctx context.Context, exit func()) error {
	if s.engine == nil {
		engine, err := s.endingEngine(ctx)
		if err != nil {
			return err
		}
		s.follow(ctx, engine)
		engine.Prepare()
	}
	unchanged, cancel := s.Lifecycle.WhileReasonIs(ctx, s.Lifecycle.Reason())
	defer cancel()
	notifyStatus(bootstrap.Report{State: bootstrap.Draining})
	if err := s.drain(ctx, s.engine); err != nil {
		return ignoreCancel(ctx, err)
	}
	if ctx.Err() == nil && s.Lifecycle.AfterDrain(ctx) {
		exit()
	}
	if s.Lifecycle.Progress().Done {
		<-unchanged.Done()
	}
	return nil
}

func ignoreCancel(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}
