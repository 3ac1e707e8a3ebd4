package display

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"bootagent/internal/agent"
	"bootagent/internal/bootstrap"
)

// Timeline draws each step as a bar, and marks the chain that decided how long the boot took.
func Timeline(out io.Writer, style Style, status agent.Status, now time.Time) error {
	v := newView(style, status, now)
	v.diagnose()
	v.gap()
	ran := where(v.steps, func(s step) bool { return v.spentMS(s) >= 0 })
	slices.SortStableFunc(ran, func(a, b step) int { return cmp.Compare(a.StartedMS, b.StartedMS) })
	if len(ran) > 0 {
		v.bars(ran)
	}
	if rest := where(v.steps, func(s step) bool { return v.spentMS(s) < 0 }); len(rest) > 0 {
		v.say(faint, "Not run: %s", some(idsOf(rest), 8))
	}
	return v.writeTo(out)
}

func (v *view) endMS(s step) int64 { return s.StartedMS + v.spentMS(s) }

func (v *view) bars(ran []step) {
	const margins = 20 // The mark, the time, the state and the gaps.
	columns := min(cmp.Or(v.Columns, 80), 120)
	labels := min(idWidth(ran), max(columns/3, 8))
	cells := int64(max(columns-labels-margins, 8))
	total := max(v.endMS(slices.MaxFunc(ran, v.byEnd)), 1)
	critical := v.criticalPath(ran)

	end := milliseconds(total).String()
	v.say(faint, "  %*s 0%*s", labels, "", int(cells)-1, end)
	for _, s := range ran {
		from := min(max(s.StartedMS, 0)*cells/total, cells-1)
		length := min(max((v.endMS(s)*cells+total/2)/total-from, 1), cells-from)
		mark, fill, tone, state := " ", v.glyph("░", "-"), plain, ""
		if slices.Contains(critical, s.ID) {
			mark, fill, tone = "*", v.glyph("█", "#"), cyan
		}
		if s.State != bootstrap.OK {
			tone, state = colorOf(s.State), string(s.State)
		}
		bar := strings.Repeat(" ", int(from)) + v.paint(tone, strings.Repeat(fill, int(length))) + strings.Repeat(" ", int(cells-from-length))
		v.add(fmt.Sprintf("%s %-*s %s %7s %s", mark, labels, clip(s.ID, labels), bar, milliseconds(v.spentMS(s)), state))
	}
	v.gap()
	v.say(plain, "* Critical path: %s", strings.Join(critical, " > "))
}

// byEnd puts a step after one that ended in the same millisecond and started earlier.
func (v *view) byEnd(a, b step) int {
	return cmp.Or(cmp.Compare(v.endMS(a), v.endMS(b)), cmp.Compare(a.StartedMS, b.StartedMS))
}

// criticalPath goes back from the required step that ended last, each time to the need that ended last.
func (v *view) criticalPath(ran []step) (ids []string) {
	candidates := where(ran, func(s step) bool { return !s.Optional })
	for len(candidates) > 0 {
		slices.Reverse(candidates) // Of equals, MaxFunc takes the first, and the later may need the earlier.
		last := slices.MaxFunc(candidates, v.byEnd)
		ids = slices.Insert(ids, 0, last.ID)
		candidates = where(ran, func(s step) bool { return slices.Contains(last.Needs, s.ID) && !slices.Contains(ids, s.ID) })
	}
	return ids
}
