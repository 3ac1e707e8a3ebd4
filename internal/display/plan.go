package display

import (
	"fmt"
	"io"
	"strings"

	"bootagent/internal/bootstrap"
)

// Plan prints what a dry run would change, each step after those that it needs.
func Plan(out io.Writer, report bootstrap.Report, pruned []bootstrap.Change) error {
	var text strings.Builder
	for _, step := range inOrder(report.Steps) {
		if len(step.Changes) == 0 && step.Error == "" {
			continue
		}
		fmt.Fprintln(&text, step.ID)
		writeChanges(&text, step.Changes)
		if step.Error != "" {
			fmt.Fprintln(&text, indent("! "+step.Error))
		}
	}
	if len(pruned) > 0 {
		fmt.Fprintln(&text, "no longer in the config")
		writeChanges(&text, pruned)
	}
	if text.Len() == 0 {
		text.WriteString("Nothing to change.\n")
	}
	return write(out, text.String())
}

func writeChanges(text *strings.Builder, changes []bootstrap.Change) {
	for _, change := range changes {
		fmt.Fprintln(text, indent(change.Summary))
		if change.Diff != "" {
			fmt.Fprintln(text, indent(indent(change.Diff)))
		}
	}
}
