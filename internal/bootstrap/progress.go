package bootstrap

import (
	"slices"
	"time"
)

// progress is how far a node has come, in this pass and in earlier ones.
type progress struct {
	// index is its place in the Report.
	index                int
	isLoaded, isConstant bool

	// In this pass.
	isWanted, isStarted, isDone, isForced bool

	// outcome is what its dependants go by. A failed refresh leaves it OK.
	outcome StepState
	// rootCause is the step that failed or was skipped, where the outcome is Blocked.
	rootCause   *node
	fingerprint string
	// isInherited is set until it has done, in this process, what it did under an earlier agent.
	isInherited bool
	// isBehind is set after a failed refresh.
	isBehind bool
	// isHeld is set while it waits for the VM to leave a warm pool.
	isHeld bool
	// In a dry run: it would change the machine, and what it would do cannot be told yet.
	wouldChange, isUnknown bool

	lastTried time.Time

	// On the Engine's clock: its latest decode, the starts of its latest try and its latest success,
	// and the latest change to its value or fingerprint.
	decodedAt, triedAt, appliedAt, changedAt int
}

// isCurrent reports whether an earlier success still stands.
func (n *node) isCurrent() bool {
	return n.outcome == OK && !n.isForced && !n.isBehind && !n.hasNewInputs(n.appliedAt)
}

// wouldFailAgain reports whether its latest try failed, and nothing but time has changed since.
func (n *node) wouldFailAgain() bool {
	return (n.outcome == Failed || n.isBehind) && !n.isForced && !n.hasNewInputs(n.triedAt)
}

func (n *node) hasNewInputs(since int) bool {
	return slices.ContainsFunc(n.edges, func(e edge) bool { return e.to.changedAt > since })
}

func (n *node) hasNewValues() bool {
	return slices.ContainsFunc(n.values, func(value *node) bool { return value.changedAt > n.decodedAt })
}

func (n *node) hasAllValues() bool {
	return !slices.ContainsFunc(n.values, func(value *node) bool { return !value.isDone })
}

// blocks reports whether the finished step at the far end keeps this one from running.
func (e edge) blocks() bool {
	switch {
	case e.to.outcome == OK || e.bond == ordered:
		return false
	case e.bond == consuming:
		return true
	}
	return e.to.outcome != Skipped && !e.to.common.Optional
}

func (n *node) needs() []string {
	var ids []string
	for _, e := range n.edges {
		if !e.to.isConstant {
			ids = append(ids, e.to.id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
