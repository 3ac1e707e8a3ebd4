package logs

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"unicode"

	"bootagent/internal/secrets"
)

// stepWidth lines up the messages of most steps.
const stepWidth = 24

// textHandler prints the time, the step and the message. A message is a whole sentence, so the other
// attributes are left to the JSON format.
type textHandler struct {
	out      *lockedWriter
	journal  bool
	redactor *secrets.Redactor
	step     string
}

type lockedWriter struct {
	sync.Mutex
	out io.Writer
}

func (*textHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h *textHandler) WithGroup(string) slog.Handler { return h }

func (h *textHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *h
	for _, attr := range attrs {
		if attr.Key == "step" {
			with.step = attr.Value.String()
		}
	}
	return &with
}

func (h *textHandler) Handle(_ context.Context, record slog.Record) error {
	step := h.step
	record.Attrs(func(attr slog.Attr) bool {
		if attr.Key == "step" {
			step = attr.Value.String()
		}
		return true
	})
	if step == "" {
		step = "bootagent"
	}
	prefix := record.Time.Format("15:04:05.000 ")
	if h.journal {
		prefix = priority(record.Level)
	}

	var text strings.Builder
	for line := range strings.Lines(h.redactor.Redact(record.Message)) {
		fmt.Fprintf(&text, "%s%-*s %s\n", prefix, stepWidth, step, Printable(strings.TrimSuffix(line, "\n")))
	}
	h.out.Lock()
	defer h.out.Unlock()
	_, err := io.WriteString(h.out.out, text.String())
	return err
}

// Printable removes control characters but tabs and line feeds, so that another program's output
// cannot steer the terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' && r != '\n' {
			return -1
		}
		return r
	}, text)
}

// priority is a syslog level as systemd reads it from a service's output.
func priority(level slog.Level) string {
	switch {
	case level >= slog.LevelError:
		return "<3>"
	case level >= slog.LevelWarn:
		return "<4>"
	}
	return "<6>"
}
