package display

import "bootagent/internal/bootstrap"

// Summary is a failed boot in a few plain lines. The first changes only when the causes do.
func Summary(report bootstrap.Report) string {
	const maxCauses, maxReason = 3, 400
	causes := causesOf(inOrder(report.Steps))
	var ids []string
	for _, c := range causes {
		ids = append(ids, c.ID)
	}
	var p page
	p.say(plain, "bootagent: this boot has FAILED at %s", some(ids, maxCauses))
	for _, c := range causes[:min(len(causes), maxCauses)] {
		p.say(plain, "  %s: %s", c.ID, clip(oneLine(c.reason()), maxReason))
	}
	p.say(plain, "For what it blocked and what to do next, run: bootagent status")
	return p.String()
}
