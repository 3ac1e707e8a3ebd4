package display

import (
	"fmt"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"bootagent/internal/bootstrap"
)

type step = bootstrap.StepReport

// inOrder lists the steps that did work, each after those that it needs.
func inOrder(steps []step) (ordered []step) {
	unvisited := map[string]step{}
	for _, s := range steps {
		unvisited[s.ID] = s
	}
	var visit func(id string)
	visit = func(id string) {
		s, ok := unvisited[id]
		if delete(unvisited, id); !ok || s.Constant {
			return
		}
		for _, need := range s.Needs {
			visit(need)
		}
		ordered = append(ordered, s)
	}
	for _, s := range steps {
		visit(s.ID)
	}
	return ordered
}

func where(steps []step, keep func(step) bool) []step {
	return slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return !keep(s) })
}

func inState(steps []step, state bootstrap.StepState) []step {
	return where(steps, func(s step) bool { return s.State == state })
}

func idsOf(steps []step) []string {
	ids := make([]string, len(steps))
	for i, s := range steps {
		ids[i] = s.ID
	}
	return ids
}

func idWidth(steps []step) (width int) {
	for _, s := range steps {
		width = max(width, len(s.ID))
	}
	return width
}

// cause is a step that keeps the boot from succeeding through no other's fault, and what it holds up.
type cause struct {
	step
	blocked []step
}

// causesOf puts first the cause that blocks the most.
func causesOf(steps []step) (causes []cause) {
	for _, s := range steps {
		blocked := where(steps, func(other step) bool { return other.BlockedBy == s.ID })
		if s.BlockedBy == "" && s.FailsBoot() || slices.ContainsFunc(blocked, step.FailsBoot) {
			causes = append(causes, cause{s, blocked})
		}
	}
	slices.SortStableFunc(causes, func(a, b cause) int { return len(b.blocked) - len(a.blocked) })
	return causes
}

func (c cause) headline() string {
	if c.State == bootstrap.Skipped {
		return c.ID + " is skipped, but is needed"
	}
	return c.ID + " failed"
}

func (c cause) reason() string {
	if c.Error == "" && len(c.blocked) > 0 {
		return c.blocked[0].ID + " " + c.blocked[0].Error
	}
	return c.Error
}

// activity is what a running step is at.
func activity(s step) string {
	if s.Waiting != "" || s.Progress == nil {
		return s.Waiting
	}
	if s.Progress.Total <= 0 {
		return units.BytesSize(float64(s.Progress.Done))
	}
	return fmt.Sprintf("%s of %s", units.BytesSize(float64(s.Progress.Done)), units.BytesSize(float64(s.Progress.Total)))
}

func note(s step) string {
	var notes []string
	if s.Changed {
		notes = append(notes, "changed")
	}
	if s.Attempts > 1 {
		notes = append(notes, fmt.Sprintf("%d attempts", s.Attempts))
	}
	if s.Optional && s.Error != "" {
		notes = append(notes, "optional")
	}
	if s.State == bootstrap.Blocked {
		notes = append(notes, s.Error)
	}
	if s.RefreshError != "" {
		notes = append(notes, "refresh failed")
	}
	if doing := activity(s); doing != "" {
		notes = append(notes, doing)
	}
	return oneLine(strings.Join(notes, "; "))
}

// stateDown stands in the table for a step that succeeded, and whose probe now fails.
const stateDown bootstrap.StepState = "down"

func colorOf(state bootstrap.StepState) color {
	switch state {
	case bootstrap.OK:
		return green
	case bootstrap.Failed, stateDown:
		return red
	case bootstrap.Blocked:
		return yellow
	case bootstrap.Running:
		return cyan
	}
	return faint
}
