package bootstrap

import (
	"bytes"
	"fmt"
	"os"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"bootagent/internal/host/atomicfile"
	"bootagent/internal/secrets"
)

// WriteFile brings a file to this content and these attributes, as one Change with a diff for the plan.
func (t *Task) WriteFile(path string, content secrets.Value, attributes atomicfile.Attributes) (changed bool, err error) {
	current, err := atomicfile.Read(path)
	if err != nil {
		return false, err
	}
	wanted := []byte(content.Reveal())
	if current.Is(wanted, attributes) {
		if !t.DryRun {
			_ = os.Remove(atomicfile.TempPath(path)) // Left by a crash, if it is there at all.
		}
		return false, nil
	}
	change := Change{Summary: "write " + path}
	if current.Content != nil && bytes.Equal(current.Content, wanted) {
		change.Summary = "set the mode and owner of " + path
	} else {
		change.Diff = t.Diff(path, current, content)
	}
	return true, t.change(change, func() error { return atomicfile.Write(path, wanted, attributes) })
}

// ChangeWithDiff is Change with a Diff for the plan.
func (t *Task) ChangeWithDiff(summary, diff string, do func() error) error {
	return t.change(Change{Summary: summary, Diff: diff}, do)
}

// Diff shows how a file would change, in a dry run. Where it may hold a secret, only the shape of the
// change is shown: the redactor cannot know a secret that has since been rotated or dropped.
func (t *Task) Diff(path string, current atomicfile.Current, content secrets.Value) string {
	const maxDiffSize = 256 << 10
	if !t.DryRun {
		return ""
	}
	isSecret := content.IsSecret() || (current.Info != nil && t.holdsSecret(path))
	before, after := string(current.Content), content.Reveal()
	if len(before)+len(after) > maxDiffSize || !utf8.ValidString(before) || !utf8.ValidString(after) {
		return fmt.Sprintf("binary or large: %d bytes, then %d\n", len(before), len(after))
	}
	diff, err := udiff.ToUnifiedDiff(path, path, before, udiff.Lines(before, after), udiff.DefaultContextLines)
	if err != nil {
		return ""
	}
	isPrivate := current.Info != nil && current.Info.Mode()&0o004 == 0
	if isSecret || isPrivate {
		for _, hunk := range diff.Hunks {
			for i, line := range hunk.Lines {
				if isSecret || line.Kind == udiff.Delete {
					hunk.Lines[i].Content = secrets.Redacted + "\n"
				}
			}
		}
	}
	return diff.String()
}
