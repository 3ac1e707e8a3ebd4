package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"bootagent/internal/bootstrap"
)

// path is one walk through the stages of a drain.
type path struct {
	*Manager
	engine *bootstrap.Engine
	// steps holds each step before those that it needs.
	steps []bootstrap.Applied

	mu     sync.Mutex
	record progress
}

// stage is a part of the path. Its work reports whether it need not be done again.
type stage struct {
	key, text string
	work      func(context.Context) bool
}

// valuesTimeout bounds the reading of values that a restarted agent lacks. A drain can do without them.
const valuesTimeout = 3 * time.Second

// Begin takes the VM out of readiness, ahead of Drain.
func (m *Manager) Begin(engine *bootstrap.Engine) {
	report := m.Progress()
	report.Reason, report.Deadline = m.Reason(), m.budget().release
	engine.SetDrain(report)
}

// Drain walks the path, or what is left of it. No pass may be running. If ctx ends or the notices
// are withdrawn, it returns early: at once while it waits for jobs, and otherwise after the step at hand.
func (m *Manager) Drain(ctx context.Context, engine *bootstrap.Engine) {
	if m.Begin(engine); m.Progress().Done || m.Reason() == "" {
		m.Wake()
		return
	}
	ctx, cancel := m.until(ctx, func() bool { return m.Reason() == "" })
	defer cancel()

	reading, stopReading := context.WithTimeout(ctx, valuesTimeout)
	p := &path{Manager: m, engine: engine, steps: engine.Ending(reading, StepID), record: m.progress()}
	stopReading()
	m.Follow(engine)
	p.update(func() { p.record.Reason, p.record.Done = m.Reason(), false })
	m.Log.Info(fmt.Sprintf("draining, within %s, because %s", time.Until(p.record.Deadline).Round(time.Second), p.record.Reason), "event", "drain")

	p.walk(ctx, p.stoppingStages())
	// Notices may have come meanwhile. For any after these, the caller walks the path again.
	final := m.notices()
	if !final.keepRegistration() {
		p.walk(ctx, stagesFor(p, "deregister", "deregistering", p.deregister))
	}
	p.walk(ctx, stagesFor(p, "release", "releasing the disks", p.release))
	if ctx.Err() == nil {
		p.update(func() { p.record.Reason, p.record.Stage, p.record.Done = final.reason(), "", true })
		m.Log.Info("drained", "event", "drained", "problems", len(p.record.Problems))
	}
}

func (p *path) stoppingStages() []stage {
	stages := slices.Concat(
		stagesFor(p, "jobs", "waiting for running jobs to end", p.awaitJobs),
		stagesFor(p, "abort", "stopping the runners", p.abortJobs))
	for i, action := range p.settings.Load().OnStop {
		key := fmt.Sprintf("on_stop[%d]", i)
		stages = append(stages, stage{key, "running " + key, func(ctx context.Context) bool { return p.act(ctx, key, action) }})
	}
	return append(stages, stagesFor(p, "stop", "stopping containers and units", p.stopWorkloads)...)
}

func (p *path) walk(ctx context.Context, stages []stage) {
	for _, s := range stages {
		if ctx.Err() != nil || slices.Contains(p.record.Finished, s.key) {
			continue
		}
		p.Log.Info(s.text, "event", "drain_stage", "stage", s.key)
		p.update(func() { p.record.Reason, p.record.Stage = p.Reason(), s.text })
		if s.work(ctx) {
			p.update(func() { p.record.Finished = append(p.record.Finished, s.key) })
		}
	}
}

// member is a step that has the methods of T.
type member[T any] struct {
	step T
	task *bootstrap.Task
}

// stagesFor returns the stage that works on the steps of kind T, or none if there are no such steps.
func stagesFor[T any](p *path, key, text string, work func(context.Context, []member[T]) bool) []stage {
	var members []member[T]
	for _, applied := range p.steps {
		if step, ok := applied.Step.(T); ok {
			members = append(members, member[T]{step, applied.Task})
		}
	}
	if len(members) == 0 {
		return nil
	}
	return []stage{{key, text, func(ctx context.Context) bool { return work(ctx, members) }}}
}
