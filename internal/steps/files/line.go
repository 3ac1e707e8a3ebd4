package files

import (
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/secrets"
)

func (s *step) convergeLine(task *bootstrap.Task) error {
	s.lines.Lock()
	defer s.lines.Unlock()
	path := string(s.Path)
	current, err := atomicfile.Read(path)
	if err != nil {
		return err
	}
	mode := defaultMode(s.Line)
	if current.Info != nil {
		if !current.Info.Mode().IsRegular() {
			return fmt.Errorf("%s is a link; name the file that it points to", path)
		}
		if !s.Line.IsSecret() {
			mode = current.Info.Mode() &^ fs.ModeType
		}
	}
	attributes, err := s.attributes(mode)
	if err != nil {
		return err
	}

	// The other lines of a private file are not ours to show in a plan.
	wrap := secrets.Plain
	if s.Line.IsSecret() || attributes.Mode&mode&0o004 == 0 {
		wrap = secrets.New
	}
	if err := task.MarkLine(path, s.Line); err != nil {
		return err
	}
	task.SetFingerprint(s.Line.Reveal())
	_, err = task.WriteFile(path, wrap(withLine(string(current.Content), s.Line.Reveal(), s.Match)), attributes)
	return err
}

// withLine puts line in place of the first line that matches, drops the other matches, and appends
// it if there was none. Every other byte stays.
func withLine(content, line string, match config.Pattern) string {
	expression := regexp.MustCompile(string(match))
	var out strings.Builder
	found := false
	for existing := range strings.Lines(content) {
		text := strings.TrimRight(existing, "\r\n")
		switch {
		case match == "" || (text != line && !expression.MatchString(text)):
			out.WriteString(existing)
			found = found || text == line
		case !found:
			out.WriteString(line + existing[len(text):])
			found = true
		}
	}
	if found {
		return out.String()
	}
	if content != "" && !strings.HasSuffix(content, "\n") {
		content += "\n"
	}
	return content + line + "\n"
}
