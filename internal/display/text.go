package display

import (
	"fmt"
	"strings"
	"time"

	"bootagent/internal/logs"
)

func indent(text string) string { return "  " + hang(text, "  ") }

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
