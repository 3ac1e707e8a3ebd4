// Package display words reports for people.
package display

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/term"

	"bootagent/internal/logs"
)

// Style is what the output can take. The zero Style is a file or a pipe.
type Style struct {
	// Columns and Rows are zero unless it is a terminal.
	Columns, Rows int
	// Moves is whether the cursor can be moved.
	Moves, Color, Unicode bool
}

// StyleOf looks at the output and the environment.
func StyleOf(out io.Writer) Style {
	locale := strings.ToUpper(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG")))
	style := Style{Unicode: strings.Contains(locale, "UTF-8") || strings.Contains(locale, "UTF8")}
	file, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return style
	}
	columns, rows, _ := term.GetSize(int(file.Fd())) // A serial line does not know its size.
	style.Columns, style.Rows = cmp.Or(max(columns, 0), 80), cmp.Or(max(rows, 0), 24)
	style.Moves = os.Getenv("TERM") != "dumb" && os.Getenv("TERM") != ""
	style.Color = style.Moves && os.Getenv("NO_COLOR") == ""
	return style
}

// color is an SGR parameter.
type color string

const (
	plain  color = ""
	bold   color = "1"
	faint  color = "2"
	red    color = "1;31"
	green  color = "32"
	yellow color = "33"
	cyan   color = "36"
)

// paint also drops the control characters that a step's text may have brought.
func (s Style) paint(c color, text string) string {
	if text = logs.Printable(text); !s.Color || c == plain || text == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func (s Style) glyph(unicode, ascii string) string {
	if s.Unicode {
		return unicode
	}
	return ascii
}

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

var escapes = regexp.MustCompile("\x1b\\[[0-9;]*m")

// height counts the rows that the page takes on a terminal, where long lines wrap.
func (p *page) height() (rows int) {
	for _, line := range p.lines {
		rows += 1 + max(len([]rune(escapes.ReplaceAllString(line, "")))-1, 0)/p.Columns
	}
	return rows
}

func (p *page) String() string { return strings.TrimRight(strings.Join(p.lines, "\n"), "\n") + "\n" }

func (p *page) writeTo(out io.Writer) error {
	_, err := io.WriteString(out, p.String())
	return err
}

func indent(text string) string {
	return "  " + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n  ")
}

func oneLine(text string) string { return strings.Join(strings.Fields(logs.Printable(text)), " ") }

// clip shortens text to width characters.
func clip(text string, width int) string {
	runes := []rune(text)
	switch {
	case len(runes) <= width:
		return text
	case width < 8:
		return string(runes[:max(width, 0)])
	}
	return string(runes[:width-3]) + "..."
}

// some joins the first few of a list, and counts the rest.
func some(names []string, limit int) string {
	if len(names) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
	}
	return strings.Join(names, ", ")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func milliseconds(ms int64) time.Duration {
	d := time.Duration(max(ms, 0)) * time.Millisecond
	switch {
	case d < time.Second:
		return d
	case d < time.Minute:
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Second)
}

// hang indents all lines but the first.
func hang(text, by string) string {
	return strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n"+by)
}
