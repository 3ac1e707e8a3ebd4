package health

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/state"
)

// pollEvery keeps the time that a workload has been down true when nobody asks.
const pollEvery = 15 * time.Second

// Monitor judges the VM from its steps and their probes.
type Monitor struct {
	engine   atomic.Pointer[bootstrap.Engine]
	probes   cache
	run      *state.Store
	wasReady atomic.Bool
}

// NewMonitor returns a Monitor that remembers in run whether the VM has been ready in this boot.
func NewMonitor(log *slog.Logger, run *state.Store) *Monitor {
	m := &Monitor{probes: cache{log: log, entries: map[string]*entry{}, checked: make(chan struct{}, 1)}, run: run}
	found, _ := run.Load("health", "ready", &time.Time{})
	m.wasReady.Store(found)
	return m
}

// Follow sets the engine to judge. It must be called before Verdict.
func (m *Monitor) Follow(engine *bootstrap.Engine) { m.engine.Store(engine) }

// Problem is a step or probe that counts against the VM. It holds no error text, which stays on the VM.
type Problem struct {
	ID    string `json:"id"`
	State string `json:"state"`
}

// Held is the state of a Problem that is a step held back in a warm pool.
const Held = "held"

// Verdict lists what counts against the VM for each question. An empty list is a yes.
type Verdict struct {
	Report bootstrap.Report
	Probes []Result

	NotLive, NotHealthy, NotReady []Problem
}

// Verdict judges the VM now. It may wait briefly for probes.
func (m *Monitor) Verdict() Verdict {
	engine := m.engine.Load()
	v := Verdict{Report: engine.Report()}
	draining := v.Report.State == bootstrap.Draining
	m.probes.isDraining.Store(draining)
	v.Probes = m.probes.results(engine.Probes())

	var ownProblems []Problem
	for _, step := range v.Report.Steps {
		problem := Problem{step.ID, string(step.State)}
		if step.FailsBoot() {
			v.NotLive = append(v.NotLive, problem)
		}
		if step.Held && !step.Optional {
			v.NotReady = append(v.NotReady, Problem{step.ID, Held})
		}
		if !step.IsDone() {
			ownProblems = append(ownProblems, problem)
		}
	}
	for _, probe := range v.Probes {
		problem := Problem{probe.Name, "down"}
		switch {
		case probe.Passed:
		case probe.External:
			v.NotReady = append(v.NotReady, problem)
		default:
			ownProblems = append(ownProblems, problem)
			if probe.isDownPastGrace() && !draining {
				v.NotLive = append(v.NotLive, problem)
			}
		}
	}
	v.NotReady = slices.Concat(ownProblems, v.NotReady)
	if draining {
		v.NotReady = append(v.NotReady, Problem{"lifecycle", string(bootstrap.Draining)})
	}

	if len(ownProblems) == 0 && m.wasReady.CompareAndSwap(false, true) {
		if err := m.run.Save("health", "ready", time.Now()); err != nil {
			m.probes.log.Warn("readiness will not survive a restart of the agent: " + err.Error())
		}
	}
	if v.NotHealthy = v.NotLive; !m.wasReady.Load() {
		v.NotHealthy = ownProblems
	}
	return v
}

// LastResults returns what is known of the probes, and starts no check.
func (m *Monitor) LastResults() []Result {
	if engine := m.engine.Load(); engine != nil {
		return m.probes.last(engine.Probes())
	}
	return nil
}

// Checked tells one listener that LastResults may have changed.
func (m *Monitor) Checked() <-chan struct{} { return m.probes.checked }

// Poll judges the VM now and then until ctx ends.
func (m *Monitor) Poll(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			m.Verdict()
			m.probes.announce() // The last probe may have been taken away.
		}
	}
}
