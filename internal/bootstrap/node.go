package bootstrap

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"bootagent/internal/config"
)

// node is a step in the graph. Only the goroutine that loads or schedules touches it.
type node struct {
	id, name string
	section  *Section
	at       config.Position
	entry    *config.Node
	// path starts the messages about the entry. A companion uses its entry's.
	path string
	// companion, values, conditions and after are the edges that rendering cannot change.
	companion          *node
	values, conditions []*node
	after              []*node

	// From the latest decode.
	common  Common
	step    Step
	decoded config.Decoded
	claims  []claim
	// undecided is set while `when` waits for a value.
	undecided bool

	// From the latest link.
	edges      []edge
	dependants []*node
	linkFaults config.Faults

	// value is what the step published, or its constant.
	value    any
	hasValue bool

	progress
}

// decode renders the entry with the values known so far, and reports whether its links changed.
func (n *node) decode(scope config.Scope) (changed bool) {
	claims, skipped, undecided := n.claims, n.isSkipped(), n.undecided
	n.common, n.step, n.decoded = n.section.decode(n.entry, n.path, n.name, scope)
	n.undecided = slices.ContainsFunc(n.decoded.Uses, func(use config.Use) bool {
		_, known := scope(use.Ref)
		return n.isCondition(use) && !known
	})
	if n.isSkipped() && len(n.decoded.Faults) > 0 {
		// The empty var that switches a step off need not suit its other keys. What was typed still counts.
		_, _, typed := n.section.decode(n.entry, n.path, n.name, func(config.Ref) (any, bool) { return nil, false })
		n.decoded.Faults = typed.Faults
	}
	var links Links
	n.step.Links(&links)
	// Steps range over maps, so the order is settled here.
	slices.SortFunc(links.claims, func(a, b claim) int { return cmp.Or(int(a.verb-b.verb), strings.Compare(a.target, b.target)) })
	n.claims = slices.Compact(links.claims)
	return !slices.Equal(claims, n.claims) || skipped != n.isSkipped() || undecided != n.undecided
}

func (n *node) isCondition(use config.Use) bool { return use.Key == n.path+".when" }

// isSkipped is false for a `when` that is neither true nor false, so that the step fails on it.
func (n *node) isSkipped() bool {
	when := n.entry.Get("when")
	return n.step != nil && when != nil && !n.common.When && !n.undecided &&
		!slices.ContainsFunc(n.decoded.Faults, func(f config.Fault) bool { return f.Position == when.At })
}

// isUnsettled reports whether others cannot tell yet if they depend on this step.
func (n *node) isUnsettled() bool {
	return n.undecided || slices.ContainsFunc(n.claims, func(c claim) bool {
		_, pending := c.knownStart()
		return pending && c.verb.makes()
	})
}

func (n *node) timeout() time.Duration {
	return cmp.Or(n.common.Timeout, n.section.Timeout, DefaultTimeout)
}
