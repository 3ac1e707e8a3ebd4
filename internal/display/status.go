// Package display words reports for people.
package display

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/logs"
)

// Status prints the state of the boot, its causes if it failed, and a line for each step.
func Status(out io.Writer, report bootstrap.Report) error {
	var text strings.Builder
	fmt.Fprintln(&text, headline(report))
	if report.ReloadError != "" {
		fmt.Fprintf(&text, "\nThe config was refused at the last reload, so the one before stays in force:\n%s\n", indent(report.ReloadError))
	}
	for _, step := range report.Steps {
		if step.Error != "" && step.BlockedBy == "" {
			fmt.Fprintf(&text, "\n%s failed:\n%s\n", step.ID, indent(step.Error))
		}
	}

	text.WriteString("\n")
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, step := range inOrder(report.Steps) {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", step.ID, step.State, took(step), note(step))
	}
	_ = table.Flush() // A Builder takes every write.
	return write(out, text.String())
}

func write(out io.Writer, text string) error {
	var trimmed strings.Builder
	for line := range strings.Lines(logs.Printable(text)) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	_, err := io.WriteString(out, trimmed.String())
	return err
}

func headline(report bootstrap.Report) string {
	if report.State == bootstrap.Ready && report.HoldsBack() {
		return "ready for the warm pool"
	}
	if report.State == bootstrap.Ready && report.ReadyMS != nil {
		return fmt.Sprintf("ready, after %s", milliseconds(*report.ReadyMS))
	}
	if drain := report.Drain; drain != nil && drain.Done {
		return strings.Join(append([]string{"drained, because " + drain.Reason}, drain.Problems...), "\n  ")
	} else if drain != nil {
		return strings.TrimSuffix("draining, because "+drain.Reason+": "+drain.Stage, ": ")
	}
	return string(report.State)
}

// inOrder lists the steps that did work, each after those that it needs.
func inOrder(steps []bootstrap.StepReport) (ordered []bootstrap.StepReport) {
	unvisited := map[string]bootstrap.StepReport{}
	for _, step := range steps {
		unvisited[step.ID] = step
	}
	var visit func(id string)
	visit = func(id string) {
		step, ok := unvisited[id]
		if delete(unvisited, id); !ok || step.Constant {
			return
		}
		for _, need := range step.Needs {
			visit(need)
		}
		ordered = append(ordered, step)
	}
	for _, step := range steps {
		visit(step.ID)
	}
	return ordered
}

func took(step bootstrap.StepReport) string {
	if step.State != bootstrap.OK && step.State != bootstrap.Failed {
		return ""
	}
	return milliseconds(step.DurationMS).String()
}

func note(step bootstrap.StepReport) string {
	var notes []string
	if step.Changed {
		notes = append(notes, "changed")
	}
	if step.Attempts > 1 {
		notes = append(notes, fmt.Sprintf("%d attempts", step.Attempts))
	}
	if step.Optional && step.Error != "" {
		notes = append(notes, "optional")
	}
	if step.State == bootstrap.Blocked {
		notes = append(notes, step.Error)
	}
	if step.RefreshError != "" {
		notes = append(notes, "refresh failed: "+step.RefreshError)
	}
	notes = slices.DeleteFunc(append(notes, step.Waiting), func(note string) bool { return note == "" })
	return strings.Join(strings.Fields(strings.Join(notes, "; ")), " ")
}

func milliseconds(ms int64) time.Duration {
	d := time.Duration(ms) * time.Millisecond
	if d < time.Second {
		return d
	}
	return d.Round(100 * time.Millisecond)
}

func indent(text string) string {
	return "  " + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n  ")
}
