package bootstrap

import (
	"slices"
	"strings"

	"bootagent/internal/config"
)

// conflicts finds what n makes that another step, sure to run, makes too.
func (x makers) conflicts(n *node) (faults config.Faults) {
	willRun := func(n *node) bool { return !n.undecided && !n.isSkipped() }
	for _, c := range n.claims {
		if !willRun(n) || (c.verb != writes && c.verb != mounts && c.verb != owns) {
			continue
		}
		for _, m := range x.byTarget[c.target] {
			if m.node != n && willRun(m.node) && (m.verb == c.verb || c.verb == writes) {
				faults.Addf(n.at, "%s: %s also makes %s; keep one of them, or give each a when", n.id, m.id, c.target)
				break
			}
		}
	}
	return faults
}

// markCycles gives one step of each cycle a fault that prints the cycle.
func (g *Graph) markCycles() {
	done, onTrail := map[*node]bool{}, map[*node]bool{}
	var trail []*node
	var visit func(*node)
	visit = func(n *node) {
		if onTrail[n] {
			reportCycle(trail[slices.Index(trail, n):])
			return
		}
		if done[n] {
			return
		}
		trail, onTrail[n] = append(trail, n), true
		for _, e := range n.edges {
			visit(e.to)
		}
		trail, onTrail[n], done[n] = trail[:len(trail)-1], false, true
	}
	for _, n := range g.nodes {
		visit(n)
	}
}

func reportCycle(cycle []*node) {
	var ids []string
	for _, n := range cycle {
		ids = append(ids, n.id)
	}
	cycle[0].linkFaults.Addf(cycle[0].at, "these steps wait for each other in a cycle: %s -> %s; remove an after, or a use of a name or path",
		strings.Join(ids, " -> "), ids[0])
}
