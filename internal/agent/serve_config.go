package agent

import (
	"context"
	"errors"
	"time"

	"bootagent/internal/bootstrap"
)

// restartPatience is how long the health port may stay closed for a config's source, when there is a config in force.
const restartPatience = 5 * time.Second

// firstEngine is for the agent's start, and for the end of a drain.
func (s *Service) firstEngine(ctx context.Context) (*bootstrap.Engine, error) {
	earlier, noEarlier := ReadStatus(s.Run.Dir())
	wasDraining := earlier.State == bootstrap.Draining
	if noEarlier != nil {
		s.writeStatus(configReport(bootstrap.Booting, bootstrap.StepReport{State: bootstrap.Running, Waiting: "waiting for the config to be read"}))
	}
	loader, canFallBack := s.Config, wasDraining || s.isOwnConfigInForce()
	if canFallBack {
		loader.Timeout = restartPatience
	}
	config, refusal := s.loadAtStart(ctx, loader)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if errors.Is(refusal, ErrNoConfig) && !wasDraining {
		if noEarlier != nil {
			s.withdrawStatus()
		}
		return nil, refusal
	}
	if refusal != nil {
		kept, found := s.configInForce()
		if !canFallBack || !found {
			s.refuse(ctx, config, refusal)
			return nil, refusal
		}
		_, isFaulty := errors.AsType[*InputError](refusal)
		config, s.isReloadDue = kept, !isFaulty
	}
	// Making the hash key must not race with an apply's, nor the converge with a drain that is winding down.
	if noEarlier != nil || wasDraining {
		unlock, err := s.lock(ctx)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	engine, err := s.newEngine(config.graph, false)
	if err != nil {
		return nil, err
	}
	if wasDraining {
		s.writeStatus(engine.Report()) // What was done before the drain no longer stands, even if the agent dies now.
	} else {
		engine.Inherit(earlier.Report)
	}
	if refusal != nil {
		s.refuseReload(engine, refusal)
	}
	s.putInForce(config)
	return engine, nil
}

func (s *Service) refuse(ctx context.Context, config loaded, refusal error) {
	s.writeStatus(configReport(bootstrap.Broken, bootstrap.StepReport{State: bootstrap.Failed, Error: refusal.Error()}))
	if config.graph != nil {
		s.Lifecycle.Refused(ctx, config.graph, refusal)
	}
}

// nextConfig waits for a reload that gives a valid config, or for ctx to end.
func (s *Service) nextConfig(ctx context.Context, engine *bootstrap.Engine) (_ loaded, ok bool) {
	for {
		if !s.isReloadDue {
			select {
			case <-ctx.Done():
				return loaded{}, false
			case <-s.Reload:
			}
		}
		s.isReloadDue = false
		s.Log.Info("reading the config again", "event", "reload")
		config, err := s.Config.loadToApply(ctx, s.Log)
		if err == nil || ctx.Err() != nil {
			return config, ctx.Err() == nil
		}
		s.refuseReload(engine, err)
	}
}

func (s *Service) refuseReload(engine *bootstrap.Engine, refusal error) {
	s.Log.Error("the running config stays in force, because the new one was refused:\n"+refusal.Error(), "event", "reload_failed")
	engine.SetReloadError(s.Redactor.Redact(refusal.Error()))
	s.writeStatus(engine.Report())
}
