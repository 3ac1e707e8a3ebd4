package doctor

import (
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
)

// State is the outcome of a check.
type State string

// The outcomes.
const (
	OK        State = "ok"
	Warned    State = "warning"
	Failed    State = "failed"
	Unchecked State = "unchecked"
)

// Report is the outcome of all checks, the worst first. Its texts are redacted, and its JSON is a public format.
type Report struct {
	Version int      `json:"version"`
	OK      bool     `json:"ok"`
	Checks  []Result `json:"checks"`
}

// Result is the outcome of one check.
type Result struct {
	Subject string `json:"subject"`
	State   State  `json:"state"`
	Found   string `json:"found"`
	// Next is what to do, where Found does not say.
	Next string `json:"next,omitempty"`
	// Steps are those that need it.
	Steps []string `json:"steps,omitempty"`
}

func (d *Doctor) report(results []Result) Report {
	if d.BootNeedsHelp {
		results = append(results, Result{Subject: "boot", State: Warned, Found: "has failed or is unfinished, or a workload is down", Next: "bootagent status gives the cause"})
	}
	for i := range results {
		for _, text := range []*string{&results[i].Subject, &results[i].Found, &results[i].Next} {
			*text = d.Redactor.Redact(*text)
		}
	}
	worstFirst := []State{Failed, Warned, Unchecked, OK}
	slices.SortStableFunc(results, func(a, b Result) int { return slices.Index(worstFirst, a.State) - slices.Index(worstFirst, b.State) })
	return Report{Version: 1, OK: results[0].State != Failed, Checks: results}
}

// stepResults tells what the dry run found: the access to each value, and any step that would fail
// for a reason that none of its checks has given.
func stepResults(outlines []bootstrap.Outline, dryRun bootstrap.Report, checked []Result) (results []Result) {
	for i, step := range dryRun.Steps {
		outline, result := outlines[i], Result{Subject: step.ID}
		isExplained := slices.ContainsFunc(checked, func(r Result) bool {
			return r.State != OK && slices.Contains(r.Steps, step.ID) && strings.Contains(step.Error, r.Found)
		})
		switch {
		case outline.IsConstant || outline.IsSkipped || isExplained:
			continue
		case step.State == bootstrap.Failed && step.Optional:
			result.State, result.Found = Warned, step.Error
		case step.State == bootstrap.Failed:
			result.State, result.Found = Failed, step.Error
		case step.State == bootstrap.Blocked:
			result.State, result.Found = Unchecked, step.Error
			if slices.ContainsFunc(outlines, func(o bootstrap.Outline) bool { return o.ID == step.BlockedBy && o.IsSkipped }) && !step.Optional {
				result.State = Failed
			}
		case step.State == bootstrap.Pending && step.Attempts > 0:
			result.State, result.Found, result.Next = Failed, "gave no answer in time", "check the route to its server, or raise --timeout"
		case step.State == bootstrap.Pending:
			result.State, result.Found = Unchecked, "a step before it gave no answer in time"
		case step.Unknown != nil && (outline.IsValue || !outline.IsRendered):
			result.State, result.Found = Unchecked, "cannot be looked at until after "+strings.Join(step.Unknown.Until, ", ")
		case outline.IsValue:
			result.State, result.Found = OK, "has a value"
		default:
			continue
		}
		results = append(results, result)
	}
	return results
}
