package display

import (
	"fmt"
	"io"
	"slices"
	"time"

	"bootagent/internal/agent"
	"bootagent/internal/bootstrap"
)

// view is a status as of one moment.
type view struct {
	page
	agent.Status
	steps []step
	now   time.Time
}

func newView(style Style, status agent.Status, now time.Time) *view {
	return &view{page: page{Style: style}, Status: status, steps: inOrder(status.Steps), now: now}
}

// Status prints what is wrong or awaited and what to do next, and then a line for each step.
func Status(out io.Writer, style Style, status agent.Status, now time.Time) error {
	v := newView(style, status, now)
	v.diagnose()
	v.remark()
	v.table()
	return v.writeTo(out)
}

// Diagnosis prints the first part of Status alone.
func Diagnosis(out io.Writer, style Style, status agent.Status, now time.Time) error {
	v := newView(style, status, now)
	v.add("")
	v.diagnose()
	return v.writeTo(out)
}

// elapsedMS is the age of the boot. It stands still once the agent is gone.
func (v *view) elapsedMS() int64 {
	if v.AgentRunning {
		return v.now.Sub(v.StartedAt).Milliseconds()
	}
	return v.UpdatedAt.Sub(v.StartedAt).Milliseconds()
}

// spentMS is how long a step has run, or negative if it has not.
func (v *view) spentMS(s step) int64 {
	switch s.State {
	case bootstrap.Running:
		return max(v.elapsedMS()-s.StartedMS, 0)
	case bootstrap.OK, bootstrap.Failed:
		return s.DurationMS
	}
	return -1
}

func (v *view) ago(at time.Time) string {
	return max(v.now.Sub(at), 0).Round(time.Second).String() + " ago"
}

// remark tells of what is wrong or under way without holding up the boot.
func (v *view) remark() {
	if v.ReloadError != "" {
		v.gap()
		v.say(yellow, "The config was refused at the last reload, so the one before stays in force:")
		v.say(plain, "%s", indent(v.ReloadError))
	}
	if v.Pruning != "" && v.AgentRunning {
		v.gap()
		v.say(cyan, "Removing what the config no longer names: %s", v.Pruning)
	}
	causes := causesOf(v.steps)
	for _, s := range v.steps {
		switch {
		case s.RefreshError != "":
			v.gap()
			v.say(yellow, "%s could not be refreshed, so its last good result stays:", s.ID)
			v.say(plain, "%s", indent(s.RefreshError))
		case s.Error != "" && s.BlockedBy == "" && !slices.ContainsFunc(causes, func(c cause) bool { return c.ID == s.ID }):
			v.gap()
			v.say(yellow, "%s failed, but is optional:", s.ID)
			v.say(plain, "%s", indent(s.Error))
		}
	}
}

// table leaves out what would push the cause off a terminal, and first what went well.
func (v *view) table() {
	v.gap()
	down := map[string]bool{}
	for _, probe := range v.FailingProbes() {
		down[probe.ID] = true
	}
	shown := v.steps
	if v.Rows > 0 && (v.State != bootstrap.Ready || len(v.lines) > 3 || len(down) > 0) {
		if room := max(v.Rows-v.height()-3, 0); len(shown) > room+1 {
			shown = where(shown, func(s step) bool { return !s.IsDone() || s.Error != "" || down[s.ID] })
			shown = shown[:min(len(shown), room)]
		}
	}
	width := idWidth(shown)
	for _, s := range shown {
		took, remark := "", note(s)
		if ms := v.spentMS(s); ms >= 0 {
			took = milliseconds(ms).String()
		}
		if down[s.ID] {
			s.State = stateDown
		}
		if v.Columns > 0 {
			remark = clip(remark, v.Columns-width-21)
		}
		v.add(fmt.Sprintf("%-*s  %s  %7s  %s", width, s.ID, v.paint(colorOf(s.State), fmt.Sprintf("%-7s", s.State)), took, remark))
	}
	if left := len(v.steps) - len(shown); left > 0 {
		v.say(faint, "and %s; bootagent status | less shows all", count(left, "more step"))
	}
}
