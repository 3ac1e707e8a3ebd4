package bootstrap

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"bootagent/internal/secrets"
)

// isShownDone reports whether the step keeps its place in the Report while it runs again.
func (n *node) isShownDone() bool { return n.outcome == OK || n.isInherited }

func (s *scheduler) show(n *node, change func(*StepReport)) {
	needs := n.needs()
	n.isHeld = false
	s.update(n.index, func(r *StepReport) {
		r.Optional, r.Needs, r.Waiting, r.Progress, r.Held = n.common.Optional, needs, "", nil, false
		change(r)
	})
}

func (s *scheduler) await(n, awaited *node) {
	if !n.isShownDone() && n.outcome == "" {
		s.update(n.index, func(r *StepReport) { r.Waiting = "waiting for " + awaited.id })
	}
}

func (s *scheduler) record(r result) {
	if s.env.DryRun && s.ctx.Err() == nil && !errors.Is(r.err, errHeld) {
		s.foresee(&r)
	}
	switch {
	case r.err == nil:
		s.succeed(r)
	case errors.Is(r.err, errHeld):
		s.hold(r.node)
	case s.ctx.Err() != nil:
		s.interrupt(r)
	default:
		s.fail(r)
	}
	s.finish(r.node)
}

func (s *scheduler) succeed(r result) {
	n, task := r.node, r.task
	if task.hasValue != n.hasValue || !sameValue(task.value, n.value) || task.fingerprint != n.fingerprint {
		n.changedAt = s.tick()
	}
	isFirst, changed := n.outcome != OK, len(task.changes) > 0
	s.show(n, func(report *StepReport) {
		if report.State != OK {
			report.DurationMS = r.took.Milliseconds()
		}
		report.State, report.Error, report.RefreshError = OK, "", ""
		if changed {
			report.Changed, report.Changes = true, task.changes
		}
		if n.refreshes() {
			report.RefreshedAt = time.Now()
		}
		order := n.triedAt
		if earlier, ok := s.applied[n.id]; ok {
			order = earlier.order
		}
		s.applied[n.id], s.probes[n.id] = Applied{Step: n.step, Task: task, order: order}, task.probes
	})
	if !n.isConstant && (isFirst || changed || n.isBehind) {
		message := "ok, nothing to change"
		if changed {
			message = "ok, changed"
		} else if task.hasValue {
			message = "ok"
		}
		task.Log.Info(fmt.Sprintf("%s (%s)", message, roundDuration(r.took)),
			"event", "end", "state", OK, "changed", changed, "duration_ms", r.took.Milliseconds())
	}
	n.value, n.hasValue, n.fingerprint = task.value, task.hasValue, task.fingerprint
	n.outcome, n.appliedAt, n.isBehind, n.isInherited = OK, n.triedAt, false, false
}

func sameValue(a, b any) bool {
	secretA, okA := a.(secrets.Value)
	secretB, okB := b.(secrets.Value)
	if okA && okB {
		return secretA.Reveal() == secretB.Reveal()
	}
	return reflect.DeepEqual(a, b)
}

func (s *scheduler) fail(r result) {
	n, message := r.node, s.env.Redactor.Redact(r.err.Error())
	// A store that is down does not undo what was rendered from it earlier in this boot.
	isValue := n.section.Values || n.section.Facts != nil
	if n.outcome == OK || (n.isInherited && isValue) {
		n.outcome, n.isBehind = cmp.Or(n.outcome, Failed), true
		r.task.Log.Warn("could not refresh, so the last good result stays: "+message, "event", "refresh_failed")
		s.show(n, func(report *StepReport) { report.RefreshError = message })
		return
	}
	n.outcome, n.isInherited = Failed, false
	log, word := r.task.Log.Error, "failed"
	if n.common.Optional {
		log, word = r.task.Log.Warn, "failed, but is optional"
	}
	log(word+": "+message, "event", "end", "state", Failed, "duration_ms", r.took.Milliseconds())
	s.show(n, func(report *StepReport) {
		report.State, report.Error, report.RefreshError, report.DurationMS = Failed, message, "", r.took.Milliseconds()
		report.Changed, report.Changes = len(r.task.changes) > 0, r.task.changes
	})
}

// interrupt records no failure: the agent is stopping, and the step is not at fault.
func (s *scheduler) interrupt(r result) {
	r.task.Log.Warn("interrupted", "event", "end", "state", Pending)
	r.node.isBehind = true
	s.show(r.node, func(report *StepReport) {
		if report.State == Running {
			report.State = cmp.Or(r.node.outcome, Pending)
		}
	})
}

func (s *scheduler) block(n, by *node) {
	root := by
	if by.outcome == Blocked {
		root = by.rootCause
	}
	message := fmt.Sprintf("needs %s, which failed", root.id)
	if root.outcome == Skipped {
		message = fmt.Sprintf("needs %s, which is skipped; give both the same when", root.id)
	}
	if slices.ContainsFunc(n.edges, func(e edge) bool { return e.to == by && e.tentative }) {
		message = fmt.Sprintf("may need %s, whose path is unknown without %s", by.id, root.id)
	}
	if n.outcome != Blocked || n.rootCause != root {
		s.Task(n.id).Log.Warn("blocked: "+message, "event", "end", "state", Blocked)
	}
	n.outcome, n.rootCause = Blocked, root
	s.withdraw(n)
	s.show(n, func(r *StepReport) {
		if n.isInherited {
			r.RefreshError = message
		} else {
			r.State, r.Error, r.BlockedBy = Blocked, message, root.id
		}
	})
	s.finish(n)
}

func (s *scheduler) skip(n *node) {
	if n.outcome != Skipped {
		s.Task(n.id).Log.Info("skipped: when is false", "event", "end", "state", Skipped)
	}
	n.outcome, n.isInherited = Skipped, false
	s.withdraw(n)
	s.show(n, func(r *StepReport) {
		r.State, r.Error, r.BlockedBy, r.RefreshError = Skipped, "", "", ""
	})
	s.finish(n)
}

// withdraw takes back the value of a step that no longer runs.
func (s *scheduler) withdraw(n *node) {
	if n.hasValue && !n.isConstant {
		n.value, n.hasValue, n.changedAt = nil, false, s.tick()
	}
}
