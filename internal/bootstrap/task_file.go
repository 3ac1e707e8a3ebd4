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
	} else if t.DryRun {
		if t.holdsSecret(path) {
			content = secrets.New(content.Reveal())
		}
		change.Diff = Diff(path, current, content)
	}
	return true, t.change(change, func() error { return atomicfile.Write(path, wanted, attributes) })
}

// ChangeWithDiff is Change with a diff for the plan.
func (t *Task) ChangeWithDiff(summary, diff string, do func() error) error {
	if !t.DryRun {
		diff = ""
	}
	return t.change(Change{Summary: summary, Diff: diff}, do)
}

// Diff shows how a file would change. Where it may hold a secret, only the shape of the change is
// shown: the redactor cannot know a secret that has since been rotated.
func Diff(path string, current atomicfile.Current, content secrets.Value) string {
	const maxDiffSize = 256 << 10
	before, after := string(current.Content), content.Reveal()
	if len(before)+len(after) > maxDiffSize || !utf8.ValidString(before) || !utf8.ValidString(after) {
		return fmt.Sprintf("binary or large: %d bytes, then %d\n", len(before), len(after))
	}
	diff, err := udiff.ToUnifiedDiff(path, path, before, udiff.Lines(before, after), udiff.DefaultContextLines)
	if err != nil {
		return ""
	}
	isPrivate := current.Info != nil && current.Info.Mode()&0o004 == 0
	if content.IsSecret() || isPrivate {
		for _, hunk := range diff.Hunks {
			for i, line := range hunk.Lines {
				if content.IsSecret() || line.Kind == udiff.Delete {
					hunk.Lines[i].Content = secrets.Redacted + "\n"
				}
			}
		}
	}
	return diff.String()
}
