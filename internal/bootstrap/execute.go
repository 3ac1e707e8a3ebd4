package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"bootagent/internal/retry"
)

// result is the end of a step's turn.
type result struct {
	node *node
	task *Task
	err  error
	took time.Duration
}

// beginTurn notes a try, whether or not the step gets to run.
func (s *scheduler) beginTurn(n *node) {
	n.isStarted, n.lastTried, n.triedAt = true, time.Now(), s.tick()
}

// refuse fails a step that cannot start.
func (s *scheduler) refuse(n *node, err error) {
	s.beginTurn(n)
	s.record(result{node: n, task: s.Task(n.id), err: err})
}

func (s *scheduler) start(n *node) {
	s.beginTurn(n)
	task := s.newTask(n)
	if !n.isConstant && n.outcome != OK {
		task.Log.Info("started", "event", "start")
	}
	s.show(n, func(r *StepReport) {
		if !n.isShownDone() {
			r.State, r.StartedMS, r.BlockedBy = Running, s.sinceStart(n.lastTried), ""
		}
	})

	s.running++
	step, counted := n.step, !n.isShownDone()
	go func() {
		began := time.Now()
		err := execute(s.ctx, step, task, counted)
		s.results <- result{node: n, task: task, err: err, took: time.Since(began)}
	}()
}

func (s *scheduler) newTask(n *node) *Task {
	task := s.Task(n.id)
	task.Timeout, task.shared = n.timeout(), s.shared
	task.update = func(change func(*StepReport)) { s.update(n.index, change) }
	task.setProbes = func(probes []Probe) { s.change(func() { s.probes[n.id] = probes }) }
	task.Siblings = func() []string { return s.graph.entryNames(n.section.Name) }
	for _, e := range n.edges {
		if e.isMount {
			task.addMount(e.path)
		} else if e.isInput && e.to.fingerprint != "" {
			task.addInput(Input{Path: e.path, Fingerprint: e.to.fingerprint})
		}
	}
	return task
}

// execute runs a step under the retry policy and its timeout.
func execute(ctx context.Context, step Step, task *Task, counted bool) error {
	ctx, cancel := context.WithTimeout(ctx, task.Timeout)
	defer cancel()
	defer func() {
		for _, cleanUp := range task.deferred {
			cleanUp()
		}
	}()
	attempts := 0
	err := retry.Do(ctx, func() error {
		attempts++
		task.probes = nil
		task.update(func(r *StepReport) {
			if r.Waiting = ""; counted {
				r.Attempts++
			}
		})
		err := converge(ctx, step, task)
		if task.DryRun && attempts >= dryRunAttempts {
			return retry.Permanent(err)
		}
		return err
	}, func(err error, wait time.Duration) {
		reason := fmt.Sprintf("attempt %d failed, trying again in %s: %s", attempts, roundDuration(wait), task.Redactor.Redact(err.Error()))
		task.Log.Warn(reason, "event", "retry")
		task.update(func(r *StepReport) { r.Waiting = reason })
	})
	if err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return err
	}
	if attempts > 1 {
		return fmt.Errorf("timed out after %s and %d attempts: %w", task.Timeout, attempts, err)
	}
	return fmt.Errorf("timed out after %s: %w", task.Timeout, err)
}

// dryRunAttempts rides out a hiccup, without keeping someone who asked for a plan waiting.
const dryRunAttempts = 3

func converge(ctx context.Context, step Step, task *Task) error {
	if err := admit(ctx, step, task); err != nil {
		return err
	}
	return task.Call(ctx, step.Converge)
}

// Call calls a step's method, and keeps a bug in it from taking down the other steps, and health with them.
func (t *Task) Call(ctx context.Context, method func(context.Context, *Task) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			t.Log.Error(string(debug.Stack()))
			err = fmt.Errorf("bootagent has a bug; please report it with the log: %v", cause)
		}
	}()
	return method(ctx, t)
}

func roundDuration(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(100 * time.Millisecond)
}
