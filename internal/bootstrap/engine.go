package bootstrap

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"bootagent/internal/secrets"
	"bootagent/internal/state"
)

// ErrStepFailed reports a pass in which a required step failed or was blocked. The Report has the details.
var ErrStepFailed = errors.New("a required step did not succeed")

// Env is what the agent gives every step.
type Env struct {
	Log      *slog.Logger
	Redactor *secrets.Redactor
	Hasher   state.Hasher
	// State survives a reboot, and Run does not.
	State, Run *state.Store
	// DryRun makes a plan: changes are recorded and not made, and nothing is waited for.
	DryRun bool
	// InWarmPool, if set, is asked before a Worker or an Exclusive step runs.
	InWarmPool func(context.Context) (bool, error)
}

// Engine runs a Graph, once or again and again. Its passes must not overlap; the methods that
// report on it may be called at any time.
type Engine struct {
	tracker
	graph *Graph
	env   Env
	// clock orders the starts and ends of steps across passes.
	clock int
}

// NewEngine takes over a Graph that has no faults.
func NewEngine(graph *Graph, env Env) *Engine {
	e := &Engine{graph: graph, env: env}
	e.report = Report{Version: ReportVersion, Converging: true, StartedAt: time.Now(), Steps: make([]StepReport, len(graph.nodes))}
	e.applied, e.probes = map[string]Applied{}, map[string][]Probe{}
	revisions := map[*node]string{}
	for i, n := range graph.nodes {
		n.index = i
		e.report.Steps[i] = StepReport{ID: n.id, State: Pending, Optional: n.common.Optional, Constant: n.isConstant,
			Needs: n.needs(), Revision: e.revision(n, revisions)}
		if !n.common.Optional {
			e.undone++
		}
	}
	for _, section := range graph.sections {
		if section.Absent != nil && graph.Peek(section.Name) == nil {
			section.Absent()
		}
	}
	return e
}

// revision covers a step's entry, and the entries of the values that it uses.
func (e *Engine) revision(n *node, known map[*node]string) string {
	if _, ok := known[n]; !ok {
		known[n] = "" // A skipped step may name itself.
		parts := []string{n.entry.Canonical()}
		for _, value := range n.values {
			parts = append(parts, e.revision(value, known))
		}
		slices.Sort(parts)
		known[n] = e.env.Hasher.Sum(parts...)
	}
	return known[n]
}

// Inherit takes over the successes of an earlier agent in this boot, where the config is the same.
// Those steps still run, but count as done meanwhile, so that a restart does not cost readiness.
func (e *Engine) Inherit(earlier Report) {
	for _, step := range earlier.Steps {
		if n := e.graph.byID[step.ID]; n != nil && step.Revision == e.report.Steps[n.index].Revision && (step.State == OK || step.State == Skipped) && !step.Held {
			n.isInherited = true
			e.report.StartedAt, e.report.ReadyMS = earlier.StartedAt, earlier.ReadyMS
			e.update(n.index, func(s *StepReport) { *s = step })
		}
	}
}

// Succeed is Inherit from an engine of this process, whose probes go on until each step has set its own.
func (e *Engine) Succeed(earlier *Engine) {
	e.Inherit(earlier.Report())
	for _, n := range e.graph.nodes {
		if n.isInherited {
			e.probes[n.id] = earlier.probes[n.id]
		}
	}
}

// Carry takes over an earlier report's results for a pass that is limited to some steps, so that the
// status stays whole. Unlike Inherit it vouches for nothing: a step that runs gives its own result.
func (e *Engine) Carry(earlier Report) {
	for _, step := range earlier.Steps {
		if n := e.graph.byID[step.ID]; n != nil && step.Revision == e.report.Steps[n.index].Revision && step.State != Running {
			step.Changed, step.Changes = false, nil
			e.update(n.index, func(s *StepReport) { *s = step })
		}
	}
}

// Prepare lets the Early steps act. The service calls it before it waits for the lock.
func (e *Engine) Prepare() {
	for _, n := range e.graph.nodes {
		if early, ok := n.step.(Early); ok && n.outcome == "" && !n.undecided && !n.isSkipped() {
			early.BeforeSteps()
		}
	}
}

// Pass selects what Converge does, besides running each step that has not succeeded yet.
type Pass struct {
	// Only limits the pass to these steps and what they need.
	Only []string
	// Again names steps to run although they have succeeded. Those that use them follow if they changed.
	Again []string
	// NoRetry leaves alone the other steps that have failed, unless something that they use has changed.
	NoRetry bool
	// valuesOnly runs only values and the network settings, whatever else they need.
	valuesOnly bool
}

// CheckIDs fails on an id that names no step.
func (g *Graph) CheckIDs(ids []string) error {
	for _, id := range ids {
		if g.byID[id] == nil {
			return errors.New(g.unknownStep(id))
		}
	}
	return nil
}

// Converge makes one pass. It returns once no step is running: nil, ErrStepFailed or ctx's error.
func (e *Engine) Converge(ctx context.Context, selection Pass) error {
	defer e.change(func() { e.report.Converging = false })
	newScheduler(ctx, e, selection).run()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for _, n := range e.graph.nodes {
		if n.isWanted && !n.common.Optional && (n.outcome == Failed || n.outcome == Blocked) {
			return ErrStepFailed
		}
	}
	return nil
}

// Task returns a Task for work outside the graph. It logs under id, and shows in no Report.
func (e *Engine) Task(id string) *Task {
	return &Task{Env: e.env, ID: id, Log: e.env.Log.With("step", id), Timeout: DefaultTimeout,
		shared: &sharedReads{}, update: func(func(*StepReport)) {}, setProbes: func([]Probe) {}}
}
