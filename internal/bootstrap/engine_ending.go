package bootstrap

import (
	"context"
	"maps"
	"slices"
)

// Ending lists the steps that have a part in the VM's end, each before those that it needs. Unlike
// Applied, it includes those that have not succeeded here: they may have come half-way, or have run under
// an earlier agent. It reads the values that they lack until ctx ends. It must not be called during a
// pass, and the Engine is good for no pass after it.
func (e *Engine) Ending(ctx context.Context, alsoRender ...string) []Applied {
	e.recall(ctx, func(n *node) bool { return hasEnd(n.step) || slices.Contains(alsoRender, n.id) })

	var steps []Applied
	visited := map[*node]bool{}
	var visit func(*node)
	visit = func(n *node) {
		if visited[n] {
			return
		}
		visited[n] = true
		for _, edge := range n.edges {
			visit(edge.to)
		}
		switch applied, ok := e.applied[n.id]; {
		case !hasEnd(n.step):
		case ok && n.outcome == OK:
			steps = append(steps, applied)
		case ok || !n.isSkipped():
			steps = append(steps, Applied{Step: n.step, Task: (&scheduler{Engine: e, shared: &sharedReads{}}).newTask(n)})
		}
	}
	for _, n := range e.graph.nodes {
		visit(n)
	}
	slices.Reverse(steps)
	return append(e.leftovers(steps), steps...)
}

// leftovers lists what earlier configs made and none of the steps will end: its entry is gone, or skipped.
func (e *Engine) leftovers(steps []Applied) (found []Applied) {
	for _, section := range e.graph.sections {
		if section.Leftovers == nil {
			continue
		}
		keep := slices.DeleteFunc(e.graph.entryNames(section.Name), func(name string) bool {
			return !slices.ContainsFunc(steps, func(step Applied) bool { return step.Task.ID == section.id(name) })
		})
		task := e.Task(section.Name)
		left, err := section.Leftovers(task, keep)
		if err != nil {
			task.Log.Warn("the drain may miss what an earlier config made: " + err.Error())
		}
		for _, name := range slices.Sorted(maps.Keys(left)) {
			found = append(found, Applied{Step: left[name], Task: e.Task(section.id(name))})
		}
	}
	return found
}

// recall gets back what lives only in an agent's memory: the way onto the network, and the values that some steps name.
func (e *Engine) recall(ctx context.Context, needsValues func(*node) bool) {
	var missing []string
	for _, n := range e.graph.nodes {
		if n.providesNetwork() && n.outcome == "" {
			missing = append(missing, n.id)
		}
		for _, value := range n.values {
			if !value.hasValue && needsValues(n) {
				missing = append(missing, value.id)
			}
		}
	}
	if len(missing) > 0 {
		newScheduler(ctx, e, Pass{Only: missing, valuesOnly: true}).run()
	}
	for _, n := range e.graph.nodes {
		n.decode(e.graph.lookup)
	}
	e.graph.link()
}

func (n *node) providesNetwork() bool {
	return slices.Contains(n.claims, claim{provides, string(Network)})
}

func hasEnd(step Step) bool {
	switch step.(type) {
	case Stopper, Registered, Releaser:
		return true
	}
	return false
}

// Rendered is Peek with all the values known so far, even if the step is blocked. It must not be called during a pass.
func (e *Engine) Rendered(id string) Step {
	n := e.graph.byID[id]
	if n == nil {
		return nil
	}
	fresh := *n
	if fresh.decode(e.graph.lookup); fresh.isSkipped() || fresh.undecided {
		return nil
	}
	return fresh.step
}
