package lifecycle

import (
	"context"
	"time"
)

// budget says when each stage of a drain must be over. Jobs get all the time but the reserves of the
// later stages, and what a stage does not use goes to the next.
type budget struct {
	jobs, abort, actions, stop, deregister, release time.Time
}

// newBudget divides the time from a notice to its deadline. Each reserve is a share of it, up to a limit.
func newBudget(from, deadline time.Time, actions time.Duration) budget {
	whole := max(deadline.Sub(from), 0)
	b := budget{release: deadline}
	b.deregister = b.release.Add(-min(whole/24, 30*time.Second))
	b.stop = b.deregister.Add(-min(whole/8, time.Minute))
	b.actions = b.stop.Add(-min(whole/12, 5*time.Minute))
	b.abort = b.actions.Add(-min(whole/8, actions))
	b.jobs = b.abort.Add(-min(whole/12, time.Minute))
	return b
}

// budget follows the notice with the nearest deadline.
func (m *Manager) budget() budget {
	settings := m.settings.Load()
	var actions time.Duration
	for _, action := range settings.OnStop {
		actions += action.timeout()
	}
	from := time.Now()
	deadline := from.Add(settings.DrainTimeout)
	for _, notice := range m.notices() {
		for _, end := range []time.Time{notice.At.Add(settings.DrainTimeout), notice.Deadline} {
			if !end.IsZero() && end.Before(deadline) {
				from, deadline = notice.At, end
			}
		}
	}
	return newBudget(from, deadline, actions)
}

// limit is the time that one piece of work gets.
type limit struct {
	// end picks its end from the budget, which shrinks when a more urgent notice comes.
	end func(budget) time.Time
	// least holds even past that end: the power may stay on for longer than was promised.
	least time.Duration
	// most is zero if only the budget bounds it.
	most time.Duration
}

// from is how long work that began then may take.
func (l limit) from(began time.Time, b budget) time.Duration {
	allowed := max(l.end(b).Sub(began), l.least)
	if l.most > 0 {
		return min(allowed, l.most)
	}
	return allowed
}

// within returns a context that ends with the limit.
func (m *Manager) within(ctx context.Context, l limit) (context.Context, context.CancelFunc) {
	began := time.Now()
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for {
			changed := m.nextChange()
			select {
			case <-changed:
			case <-time.After(l.from(began, m.budget()) - time.Since(began)):
				return
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}
