// Package agent is the life of the process: it loads the config, converges under the lock, and keeps
// the status file up to date, once or as a service.
package agent

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/lifecycle"
	"bootagent/internal/secrets"
	"bootagent/internal/state"
)

// Agent holds what all commands that converge have in common.
type Agent struct {
	Log        *slog.Logger
	Redactor   *secrets.Redactor
	State, Run *state.Store
	Config     Loader
	Lifecycle  *lifecycle.Manager
	// Observers are shown each new status. They must be quick.
	Observers []func(Status)

	writing sync.Mutex
	history history
}

// ApplyOptions are the flags of apply.
type ApplyOptions struct {
	Only  []string
	Prune bool
	// Bake limits the pass to what may go into an image.
	Bake bool
}

// Apply converges once.
func (a *Agent) Apply(ctx context.Context, options ApplyOptions) error {
	config, err := a.Config.loadToApply(ctx, a.Log)
	if err != nil {
		return err
	}
	return a.unlessDraining(ctx, func(ctx context.Context) error { return a.apply(ctx, config, options) })
}

func (a *Agent) apply(ctx context.Context, config loaded, options ApplyOptions) error {
	graph := config.graph
	if ok, err := a.narrow(graph, &options); !ok {
		return err
	}
	unlock, err := a.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	engine, err := a.newEngine(graph, false)
	if err != nil {
		return err
	}
	a.putInForce(config)
	a.Lifecycle.Follow(engine)
	if earlier, err := ReadStatus(a.Run.Dir()); err == nil && len(options.Only) > 0 && earlier.State != bootstrap.Draining {
		engine.Carry(earlier.Report)
	}
	pruned, err := a.converge(ctx, engine, bootstrap.Pass{Only: options.Only}, options.Prune)
	outcome{report: engine.Report(), err: err, pruned: pruned, isPartial: len(options.Only) > 0}.log(a.Log)
	return err
}

// Plan is a dry run. It takes no lock and writes nothing.
func (a *Agent) Plan(ctx context.Context, options ApplyOptions) (bootstrap.Report, []bootstrap.Change, error) {
	graph, err := a.Config.Load(ctx, a.Log)
	if err != nil {
		return bootstrap.Report{}, nil, err
	}
	if ok, err := a.narrow(graph, &options); err != nil {
		return bootstrap.Report{}, nil, err
	} else if !ok {
		return bootstrap.Report{Steps: []bootstrap.StepReport{}}, nil, nil
	}
	engine, err := a.newEngine(graph, true)
	if err != nil {
		return bootstrap.Report{}, nil, err
	}
	var pruned []bootstrap.Change
	if err = engine.Converge(ctx, bootstrap.Pass{Only: options.Only}); err == nil && options.Prune {
		pruned, err = engine.Prune(ctx)
	}
	return engine.Report(), pruned, err
}

func (a *Agent) newEngine(graph *bootstrap.Graph, dryRun bool) (*bootstrap.Engine, error) {
	hasher, err := a.State.Hasher(!dryRun)
	if err != nil {
		return nil, withRootHint(err)
	}
	env := bootstrap.Env{Log: a.Log, Redactor: a.Redactor, Hasher: hasher, State: a.State, Run: a.Run, DryRun: dryRun,
		InWarmPool: a.Lifecycle.InWarmPool}
	if dryRun {
		env.Log = slog.New(slog.DiscardHandler)
	}
	return bootstrap.NewEngine(graph, env), nil
}

// converge makes one pass, with the status file following it. The caller holds the lock.
func (a *Agent) converge(ctx context.Context, engine *bootstrap.Engine, pass bootstrap.Pass, prune bool) (pruned []bootstrap.Change, _ error) {
	defer a.publishStatus(engine)()
	if err := engine.Converge(ctx, pass); err != nil || !prune {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, pruneTimeout)
	defer cancel()
	return engine.Prune(ctx)
}

// pruneTimeout leaves a runner that the config no longer names time to finish its job.
const pruneTimeout = time.Hour
