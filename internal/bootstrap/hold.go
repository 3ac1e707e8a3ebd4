package bootstrap

import (
	"context"
	"errors"
	"slices"
)

var errHeld = errors.New("held back until the VM enters service")

// admit returns errHeld for a step that must not run in a warm pool, while the VM is in one.
func admit(ctx context.Context, step Step, task *Task) error {
	_, isWorker := step.(Worker)
	exclusive, ok := step.(Exclusive)
	if mustWait := isWorker || ok && exclusive.IsExclusive(); !mustWait || task.InWarmPool == nil {
		return nil
	}
	inPool, err := task.InWarmPool(ctx)
	if inPool {
		return errHeld
	}
	return err
}

// hold counts a step as skipped until a later pass.
func (s *scheduler) hold(n *node) {
	if !n.isHeld {
		s.Task(n.id).Log.Info(errHeld.Error(), "event", "end", "state", Skipped)
	}
	n.outcome, n.isInherited = Skipped, false
	s.show(n, func(r *StepReport) {
		r.State, r.Held, r.Waiting, r.Error, r.BlockedBy = Skipped, true, errHeld.Error(), "", ""
	})
	n.isHeld = true
}

// followsHeld reports whether a step that it depends on is held back.
func (n *node) followsHeld() bool {
	return slices.ContainsFunc(n.edges, func(e edge) bool { return e.to.isHeld && e.bond != ordered })
}

// HoldsBack reports whether some step waits for the VM to enter service.
func (r Report) HoldsBack() bool {
	return slices.ContainsFunc(r.Steps, func(s StepReport) bool { return s.Held })
}
