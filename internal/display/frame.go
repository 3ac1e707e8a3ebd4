package display

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"bootagent/internal/agent"
	"bootagent/internal/bootstrap"
)

// frame draws the running steps and a line of totals. It never fills the terminal, nor a whole row.
func frame(style Style, status agent.Status, now time.Time) []string {
	v := newView(style, status, now)
	columns := style.Columns - 1
	running := inState(v.steps, bootstrap.Running)
	// Those with something to show come first, so that they are the last to be left out.
	isQuiet := func(s step) bool { return activity(s) == "" }
	shown := slices.Concat(where(running, func(s step) bool { return !isQuiet(s) }), where(running, isQuiet))
	shown = shown[:min(len(shown), max(style.Rows*2/3-2, 0))]
	labels := min(idWidth(shown), max(columns/2-2, 1))
	for _, s := range shown {
		lead := clip(fmt.Sprintf("%-*s %6s ", labels, clip(s.ID, labels), wholeSeconds(v.spentMS(s))), columns)
		v.add(v.paint(cyan, lead) + v.detail(s, columns-len(lead)))
	}

	pending, failed := len(inState(v.steps, bootstrap.Pending)), len(inState(v.steps, bootstrap.Failed))
	totals := fmt.Sprintf("%d/%d steps, %d running", len(v.steps)-len(running)-pending, len(v.steps), len(running))
	if hidden := len(running) - len(shown); hidden > 0 {
		totals += fmt.Sprintf(" (%d not shown)", hidden)
	}
	if failed > 0 {
		totals += fmt.Sprintf(", %d failed", failed)
	}
	v.say(bold, "%s", clip(totals+", "+wholeSeconds(v.elapsedMS()), columns))
	return v.lines
}

func wholeSeconds(ms int64) string { return (time.Duration(max(ms, 0)/1000) * time.Second).String() }

// detail is a step's wait or its progress bar. On a narrow terminal the sizes go first, and then the bar.
func (v *view) detail(s step, room int) string {
	const longestBar, shortestBar, percentWidth, sizesWidth = 30, 6, 5, 22
	if s.Waiting != "" || s.Progress == nil || s.Progress.Total <= 0 {
		return clip(oneLine(activity(s)), room)
	}
	share := min(max(float64(s.Progress.Done)/float64(s.Progress.Total), 0), 1)
	text, cells := fmt.Sprintf(" %3d%%", int(share*100)), room-percentWidth
	if cells >= sizesWidth+2*shortestBar {
		text, cells = text+clip("  "+activity(s), sizesWidth), cells-sizesWidth
	}
	if cells = min(cells, longestBar); cells < shortestBar {
		return clip(text[1:], room)
	}
	full := int(share * float64(cells))
	return v.paint(green, strings.Repeat(v.glyph("█", "#"), full)) + strings.Repeat(v.glyph("░", "-"), cells-full) + text
}
