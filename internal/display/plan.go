package display

import (
	"fmt"
	"io"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/lazyregexp"
)

// Plan is what a dry run found, each step after those that it needs. Its JSON is a public format.
type Plan struct {
	Version int           `json:"version"`
	Steps   []PlannedStep `json:"steps"`
	// Pruned is what --prune would remove.
	Pruned []bootstrap.Change `json:"pruned"`
}

// PlannedStep is one step of a Plan.
type PlannedStep struct {
	ID       string             `json:"id"`
	Outlook  Outlook            `json:"outlook"`
	Optional bool               `json:"optional,omitempty"`
	Needs    []string           `json:"needs"`
	Changes  []bootstrap.Change `json:"changes"`
	Unknown  *bootstrap.Unknown `json:"unknown,omitempty"`
	Error    string             `json:"error,omitempty"`
}

// Outlook is what apply would do with a step.
type Outlook string

const (
	unchanged Outlook = "unchanged"
	changes   Outlook = "changes"
	unknown   Outlook = "unknown"
	fails     Outlook = "fails"
	blocked   Outlook = "blocked"
	skipped   Outlook = "skipped"
)

// NewPlan reads the report of a dry run. Steps that --only left out are not in it.
func NewPlan(report bootstrap.Report, pruned []bootstrap.Change) Plan {
	plan := Plan{Version: 1, Steps: []PlannedStep{}, Pruned: append([]bootstrap.Change{}, pruned...)}
	for _, s := range inOrder(report.Steps) {
		if s.State != bootstrap.Pending {
			plan.Steps = append(plan.Steps, PlannedStep{ID: s.ID, Outlook: outlookOf(s), Optional: s.Optional, Unknown: s.Unknown, Error: s.Error,
				Needs: append([]string{}, s.Needs...), Changes: append([]bootstrap.Change{}, s.Changes...)})
		}
	}
	return plan
}

func outlookOf(s step) Outlook {
	switch {
	case s.State == bootstrap.Failed:
		return fails
	case s.State == bootstrap.Blocked:
		return blocked
	case s.State == bootstrap.Skipped:
		return skipped
	case s.Unknown != nil:
		return unknown
	case s.Changed:
		return changes
	}
	return unchanged
}

// Print writes the plan as text, without the steps that have nothing to do.
func (plan Plan) Print(out io.Writer, style Style) error {
	p := page{Style: style}
	tally := map[Outlook]int{}
	for _, s := range plan.Steps {
		tally[s.Outlook]++
		p.plannedStep(s)
	}
	if len(plan.Pruned) > 0 {
		p.say(bold, "no longer in the config")
		p.changes(plan.Pruned)
	}
	if len(p.lines) == 0 {
		p.say(green, "Nothing to change.")
		return p.writeTo(out)
	}
	totals := count(tally[changes], "step") + " would change"
	for _, part := range []struct {
		n    int
		text string
	}{{tally[unknown], "not known yet"}, {tally[fails], "would fail"}, {tally[blocked], "blocked"}, {len(plan.Pruned), "to prune"}, {tally[unchanged], "unchanged"}} {
		if part.n > 0 {
			totals += fmt.Sprintf(", %d %s", part.n, part.text)
		}
	}
	p.gap()
	p.say(bold, "%s.", totals)
	return p.writeTo(out)
}

func (p *page) plannedStep(s PlannedStep) {
	switch s.Outlook {
	case changes:
		p.say(bold, "%s", s.ID)
		p.changes(s.Changes)
	case unknown:
		p.say(bold, "%s", s.ID)
		p.say(yellow, "  ? cannot be looked at until after %s", some(s.Unknown.Until, 4))
		if s.Unknown.Reason != "" {
			p.say(faint, "    for now: %s", hang(s.Unknown.Reason, "    "))
		}
		if len(s.Changes) > 0 {
			p.say(faint, "    as things stand, it would:")
		}
		p.changes(s.Changes)
	case fails, blocked:
		if s.Optional {
			s.ID += " (optional)"
		}
		p.say(bold, "%s", s.ID)
		p.changes(s.Changes)
		p.say(red, "  ! %s", hang(s.Error, "    "))
	}
}

// diffHeader repeats the path that the summary has given.
var diffHeader = lazyregexp.New(`^--- .*\n\+\+\+ .*\n`)

func (p *page) changes(changes []bootstrap.Change) {
	for _, change := range changes {
		p.say(plain, "%s", indent(change.Summary))
		for line := range strings.Lines(diffHeader().ReplaceAllString(change.Diff, "")) {
			p.say(map[byte]color{'+': green, '-': red, '@': faint}[line[0]], "    %s", line)
		}
	}
}
