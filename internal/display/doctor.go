package display

import (
	"fmt"
	"io"

	"bootagent/internal/doctor"
)

// Doctor prints the checks that passed and then those that did not, so that the worst stay in sight.
func Doctor(out io.Writer, style Style, report doctor.Report) error {
	const widestSubject = 28
	p := page{Style: style}
	of := map[doctor.State][]doctor.Result{}
	width := 0
	for _, check := range report.Checks {
		of[check.State] = append(of[check.State], check)
		if len(check.Subject) <= widestSubject {
			width = max(width, len(check.Subject))
		}
	}
	for _, check := range of[doctor.OK] {
		p.add(fmt.Sprintf("%s  %-*s  %s", p.paint(green, "ok"), width, oneLine(check.Subject), oneLine(check.Found)))
	}
	for _, check := range of[doctor.Unchecked] {
		p.say(faint, "--  %-*s  not checked: %s", width, check.Subject, oneLine(check.Found))
	}
	for _, check := range of[doctor.Warned] {
		p.finding(yellow, "warning", check)
	}
	for _, check := range of[doctor.Failed] {
		p.finding(red, "FAILED", check)
	}
	p.gap()
	p.say(bold, "%d failed, %s, %d ok.", len(of[doctor.Failed]), count(len(of[doctor.Warned]), "warning"), len(of[doctor.OK]))
	return p.writeTo(out)
}

func (p *page) finding(tone color, word string, check doctor.Result) {
	p.gap()
	if len(check.Steps) > 0 {
		check.Subject += " (for " + some(check.Steps, 3) + ")"
	}
	p.say(tone, "%s: %s", word, check.Subject)
	p.say(plain, "%s", indent(check.Found))
	if check.Next != "" {
		p.say(bold, "  Next: %s", check.Next)
	}
}
