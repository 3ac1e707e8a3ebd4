package display

import (
	"fmt"
	"io"
	"strings"

	"bootagent/internal/lazyregexp"
)

// page collects the lines of one answer.
type page struct {
	Style
	lines []string
}

// say adds lines in one color.
func (p *page) say(c color, format string, args ...any) {
	for line := range strings.SplitSeq(strings.TrimRight(fmt.Sprintf(format, args...), "\n"), "\n") {
		p.add(p.paint(c, strings.TrimRight(line, " ")))
	}
}

// add takes a line whose parts have been painted.
func (p *page) add(line string) { p.lines = append(p.lines, strings.TrimRight(line, " ")) }

// gap ends a paragraph.
func (p *page) gap() {
	if len(p.lines) > 0 && p.lines[len(p.lines)-1] != "" {
		p.add("")
	}
}

var escapes = lazyregexp.New("\x1b\\[[0-9;]*m")

// height counts the rows that the page takes on a terminal, where long lines wrap.
func (p *page) height() (rows int) {
	for _, line := range p.lines {
		rows += 1 + max(len([]rune(escapes().ReplaceAllString(line, "")))-1, 0)/p.Columns
	}
	return rows
}

func (p *page) String() string { return strings.TrimRight(strings.Join(p.lines, "\n"), "\n") + "\n" }

func (p *page) writeTo(out io.Writer) error {
	_, err := io.WriteString(out, p.String())
	return err
}
