package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// scheduler makes one pass. It alone touches the nodes; each step runs in a goroutine of its own,
// from the moment that its dependencies finish, and sends back a result.
type scheduler struct {
	*Engine
	ctx    context.Context
	shared *sharedReads
	// queue holds the nodes whose situation may have changed.
	queue   []*node
	results chan result
	running int
	// mustLink is set when a render changed some step's links. Nothing starts until they are inferred again.
	mustLink bool
	Pass
}

func newScheduler(ctx context.Context, e *Engine, selection Pass) *scheduler {
	for _, n := range e.graph.nodes {
		n.isStarted, n.isDone = false, false
		n.isWanted = len(selection.Only) == 0 || slices.Contains(selection.Only, n.id)
		n.isForced = slices.Contains(selection.Again, n.id)
	}
	return &scheduler{Engine: e, ctx: ctx, shared: &sharedReads{}, Pass: selection, queue: slices.Clone(e.graph.nodes),
		results: make(chan result, len(e.graph.nodes))}
}

func (s *scheduler) run() {
	for s.advance(); s.running > 0; s.advance() {
		// Take all that have finished, so that they share one new link.
		for range max(1, len(s.results)) {
			s.running--
			s.record(<-s.results)
		}
	}
}

// advance starts all that can start.
func (s *scheduler) advance() {
	for len(s.queue) > 0 && s.ctx.Err() == nil {
		n := s.queue[0]
		s.queue = s.queue[1:]
		s.examine(n)
		if s.mustLink && len(s.queue) == 0 {
			s.graph.link()
			s.mustLink, s.queue = false, slices.Clone(s.graph.nodes)
		}
	}
}

func (s *scheduler) examine(n *node) {
	if n.isStarted || n.isDone {
		return
	}
	if (n.isUnsettled() || n.hasAllValues()) && n.hasNewValues() {
		n.decodedAt = s.tick()
		s.mustLink = n.decode(s.graph.lookup) || s.mustLink
	}
	if s.mustLink || !n.isWanted {
		return
	}
	if s.valuesOnly && !n.section.Values && n.section.Facts == nil && !n.providesNetwork() {
		n.outcome = cmp.Or(n.outcome, OK) // What it provides is either there from earlier in this boot, or the read fails.
		s.finish(n)
		return
	}
	if err := n.linkFaults.Err(); err != nil {
		s.refuse(n, err)
		return
	}

	// A step that is blocked early would block those that only might depend on it.
	canBeBlocked := !n.isUnsettled() || n.hasAllValues()
	var awaited *node
	for _, e := range n.edges {
		if !e.to.isDone {
			s.want(e)
			awaited = e.to
		} else if e.blocks() && canBeBlocked {
			s.block(n, e.to)
			return
		}
	}
	switch {
	case awaited != nil:
		s.await(n, awaited)
	case n.isSkipped():
		s.skip(n)
	case n.followsHeld():
		s.hold(n)
		s.finish(n)
	case n.isCurrent(), s.NoRetry && n.wouldFailAgain():
		s.finish(n)
	case len(n.decoded.Faults) > 0:
		s.refuse(n, n.decoded.Faults.Err())
	case n.decoded.Pending:
		s.refuse(n, errors.New("a step that its templates name gave no value"))
	default:
		s.start(n)
	}
}

// want draws a dependency into a pass that is limited by Pass.Only. A step that only might be one
// is rendered first, and not run.
func (s *scheduler) want(e edge) {
	wanted := []*node{e.to}
	if e.tentative && !e.to.hasAllValues() {
		wanted = e.to.values
	} else if e.tentative && e.to.hasNewValues() {
		wanted = nil
	}
	for _, n := range wanted {
		if !n.isWanted {
			n.isWanted = true
			s.queue = append(s.queue, n)
		}
	}
}

// finish ends n's part in the pass, and lets those that wait for it look again.
func (s *scheduler) finish(n *node) {
	n.isDone = true
	s.queue = append(s.queue, n.dependants...)
	for _, dependant := range n.dependants {
		if !dependant.isWanted {
			s.queue = append(s.queue, dependant.dependants...) // They may have to want it now.
		}
	}
}

func (e *Engine) tick() int {
	e.clock++
	return e.clock
}
