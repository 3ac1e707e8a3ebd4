package bootstrap

import (
	"path"
	"slices"
)

// edge is a reason for one step to wait for another.
type edge struct {
	to   *node
	bond bond
	// path is what the other step makes, if that is the reason.
	path             string
	isMount, isInput bool
	// tentative holds only until the other step's own paths have rendered.
	tentative bool
	// toSystemDisk gives way to every other weak edge, whatever the config's order.
	toSystemDisk bool
}

// bond says which outcomes of the other step block this one.
type bond int

const (
	// ordered is blocked by none.
	ordered bond = iota
	// dependent is blocked when a required step did not succeed.
	dependent
	// consuming uses the other's value or disk, and is blocked unless it succeeded.
	consuming
)

// link infers all edges afresh from the steps' claims.
func (g *Graph) link() {
	index := indexMakers(g.nodes)
	// A weak edge is a guess, and gives way where it would close a cycle.
	weak := map[*node][]edge{}
	for _, n := range g.nodes {
		n.dependants, n.linkFaults = nil, index.conflicts(n)
		n.edges, weak[n] = index.edges(n)
	}
	g.markCycles()
	addWeak := func(toSystemDisk bool) {
		for _, n := range g.nodes {
			for _, e := range weak[n] {
				if e.toSystemDisk == toSystemDisk && !reaches(e.to, n, map[*node]bool{}) {
					n.edges = append(n.edges, e)
				}
			}
		}
	}
	if addWeak(false); !g.isForImage {
		addWeak(true)
	}
	for _, n := range g.nodes {
		for _, e := range n.edges {
			if last := len(e.to.dependants) - 1; last < 0 || e.to.dependants[last] != n {
				e.to.dependants = append(e.to.dependants, n)
			}
		}
	}
}

func (x makers) edges(n *node) (firm, weak []edge) {
	consumed := n.values
	if n.isSkipped() {
		consumed = n.conditions
	}
	for _, value := range consumed {
		firm = append(firm, edge{to: value, bond: consuming})
	}
	if n.isSkipped() {
		return firm, nil
	}
	if n.companion != nil {
		firm = append(firm, edge{to: n.companion, bond: consuming})
	}
	for _, other := range n.after {
		firm = append(firm, edge{to: other, bond: dependent})
	}
	for _, c := range n.claims {
		if _, pending := c.knownStart(); !pending && c.verb != provides && c.verb != owns {
			moreFirm, moreWeak := x.edgesFor(c)
			toSelf := func(e edge) bool { return e.to == n }
			firm = append(firm, slices.DeleteFunc(moreFirm, toSelf)...)
			weak = append(weak, slices.DeleteFunc(moreWeak, toSelf)...)
		}
	}
	return firm, weak
}

func (x makers) edgesFor(c claim) (firm, weak []edge) {
	for _, m := range x.pending {
		if m.mightMake(c) {
			e := m.edge(c)
			e.tentative = true
			weak = append(weak, e)
		}
	}
	if c.verb.usesName() {
		for _, m := range x.byTarget[c.target] {
			if c.verb == needs {
				firm = append(firm, m.edge(c))
			} else {
				weak = append(weak, m.edge(c))
			}
		}
		return firm, weak
	}
	for _, m := range x.atOrAbove(c.target) {
		if !c.verb.makes() || m.target != c.target || m.verb > c.verb {
			e := m.edge(c)
			e.isMount, e.isInput = m.verb == mounts, c.verb == watches
			firm = append(firm, e)
		}
	}
	if c.verb == readsTree || c.verb == watches {
		for _, m := range x.beneath(c.target) {
			e := m.edge(c)
			e.isInput = c.verb == watches && path.Dir(m.target) == c.target
			if !m.isSkipped() {
				weak = append(weak, e)
			}
		}
	}
	return firm, weak
}

func (m maker) edge(c claim) edge {
	e := edge{to: m.node, bond: dependent, path: m.target, toSystemDisk: c.target == string(SystemDisks)}
	if c.verb == follows {
		e.bond = ordered
	} else if m.verb == mounts {
		e.bond = consuming
	}
	return e
}

func reaches(from, to *node, seen map[*node]bool) bool {
	if from == to {
		return true
	}
	if seen[from] {
		return false
	}
	seen[from] = true
	return slices.ContainsFunc(from.edges, func(e edge) bool { return reaches(e.to, to, seen) })
}
