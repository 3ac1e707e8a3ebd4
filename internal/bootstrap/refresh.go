package bootstrap

import (
	"slices"
	"time"
)

// NextRefresh returns when the next refresh is due, and its steps for Pass.Again; none if no step refreshes.
// It must not be called during a pass.
func (e *Engine) NextRefresh() (at time.Time, ids []string) {
	due, groups := map[*node]time.Time{}, map[*node]string{}
	for _, n := range e.graph.nodes {
		step, ok := n.step.(Refreshing)
		if !ok || n.outcome != OK {
			continue
		}
		var every time.Duration
		if every, groups[n] = step.Refresh(); every > 0 {
			due[n] = n.lastTried.Add(every)
			if at.IsZero() || due[n].Before(at) {
				at = due[n]
			}
		}
	}
	// Those that are nearly due come along, so that they share a batch and restart a service once.
	const nearly = time.Second
	isDue := func(n *node) bool { return !due[n].IsZero() && due[n].Sub(at) < nearly }
	var dueGroups []string
	for n := range due {
		if isDue(n) && groups[n] != "" {
			dueGroups = append(dueGroups, groups[n])
		}
	}
	for _, n := range e.graph.nodes {
		if isDue(n) || slices.Contains(dueGroups, groups[n]) {
			ids = append(ids, n.id)
		}
	}
	return at, ids
}

func (n *node) refreshes() bool {
	if step, ok := n.step.(Refreshing); ok {
		every, _ := step.Refresh()
		return every > 0
	}
	return false
}
