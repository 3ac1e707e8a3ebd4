// Package display words reports for people.
package display

import (
	"cmp"
	"io"
	"os"
	"strings"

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
