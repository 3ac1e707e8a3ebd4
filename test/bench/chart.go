package main

import (
	"fmt"
	"html"
	"strings"
)

// A panel is one race, drawn to a scale of its own.
type panel struct {
	title string
	bars  []bar
}

type bar struct {
	label   string
	seconds float64
	colour  string
}

const (
	oursColour  = "#0b6bcb"
	peerColour  = "#8c959f"
	boundColour = "#d0d7de"
)

func drawChart(panels []panel) string {
	const width, left, longest, line, margin = 800, 300, 420, 26, 20
	var body strings.Builder
	text := func(x float64, y int, attributes, content string) {
		fmt.Fprintf(&body, `<text x="%.0f" y="%d"%s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
	}
	y := 0
	for _, p := range panels {
		y += margin
		text(margin, y+14, ` font-weight="bold"`, p.title)
		y += line
		slowest := 0.0
		for _, b := range p.bars {
			slowest = max(slowest, b.seconds)
		}
		for _, b := range p.bars {
			length := b.seconds / slowest * longest
			text(left-10, y+14, ` text-anchor="end"`, b.label)
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="18" fill="%s"/>`+"\n", left, y, length, b.colour)
			text(left+length+8, y+14, "", fmt.Sprintf("%.2f s", b.seconds))
			y += line
		}
	}
	// The background is painted so that the text can be read on a dark page.
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="%[1]d" height="%[2]d" fill="#fff"/>
%[3]s</svg>
`, width, y+margin/2, body.String())
}
