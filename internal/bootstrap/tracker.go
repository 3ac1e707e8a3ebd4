package bootstrap

import (
	"slices"
	"sync"
	"time"
)

// tracker is the part of an Engine that other goroutines see.
type tracker struct {
	mu     sync.Mutex
	report Report
	// undone counts the steps that stand between the VM and readiness.
	undone  int
	applied map[string]Applied
	probes  map[string][]Probe
	// snapshot and changed are dropped at each change, and made again on demand.
	snapshot *Report
	changed  chan struct{}
}

// Applied is a step that has succeeded, as it was rendered then.
type Applied struct {
	Step Step
	Task *Task
	// order counts successes, so a step comes after all that it waited for.
	order int
}

// Report returns the present state. The caller must not change it.
func (t *tracker) Report() Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.snapshot == nil {
		snapshot := t.report
		snapshot.Steps = slices.Clone(snapshot.Steps)
		if snapshot.State = stateOf(snapshot.Steps); snapshot.Drain != nil {
			snapshot.State = Draining
		}
		t.snapshot = &snapshot
	}
	return *t.snapshot
}

// Changed returns a channel that is closed at the next change to the Report.
func (t *tracker) Changed() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return t.changed
}

// SetDrain shows how far a drain has come. From then on the state is Draining, whatever the steps say.
func (t *tracker) SetDrain(drain DrainReport) {
	t.change(func() { t.report.Drain = &drain })
}

// SetReloadError sets the Report's ReloadError, which must be redacted.
func (t *tracker) SetReloadError(message string) { t.change(func() { t.report.ReloadError = message }) }

// Applied lists the steps that have succeeded, each after those that it waited for.
func (t *tracker) Applied() []Applied {
	t.mu.Lock()
	defer t.mu.Unlock()
	applied := make([]Applied, 0, len(t.applied))
	for _, step := range t.applied {
		applied = append(applied, step)
	}
	slices.SortFunc(applied, func(a, b Applied) int { return a.order - b.order })
	return applied
}

// Probes lists the checks that required steps have left running.
func (t *tracker) Probes() []Probe {
	t.mu.Lock()
	defer t.mu.Unlock()
	var probes []Probe
	for _, step := range t.report.Steps {
		if step.State == OK && !step.Optional {
			probes = append(probes, t.probes[step.ID]...)
		}
	}
	return probes
}

func (t *tracker) change(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	if t.undone == 0 && t.report.ReadyMS == nil {
		t.report.ReadyMS = new(t.sinceStart(time.Now()))
	}
	t.snapshot = nil
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

// update changes one step's report. Slices in it are replaced, never changed, as snapshots share them.
func (t *tracker) update(index int, change func(*StepReport)) {
	t.change(func() {
		step := &t.report.Steps[index]
		if !step.IsDone() {
			t.undone--
		}
		change(step)
		if !step.IsDone() {
			t.undone++
		}
	})
}

func (t *tracker) sinceStart(at time.Time) int64 { return at.Sub(t.report.StartedAt).Milliseconds() }
