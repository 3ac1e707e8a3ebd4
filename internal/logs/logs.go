// Package logs writes the agent's log, as text or JSON, through the redactor.
package logs

import (
	"fmt"
	"io"
	"log/slog"

	"bootagent/internal/secrets"
)

// New returns a logger for a format, "text" or "json". With journal set, text lines carry a priority
// and no time, which the journal adds.
func New(out io.Writer, format string, journal bool, redactor *secrets.Redactor) (*slog.Logger, error) {
	switch format {
	case "text":
		return slog.New(&textHandler{out: &lockedWriter{out: out}, journal: journal, redactor: redactor}), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{
			ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
				if kind := attr.Value.Kind(); kind == slog.KindString || kind == slog.KindAny {
					attr.Value = slog.StringValue(redactor.Redact(attr.Value.String()))
				}
				return attr
			},
		})), nil
	}
	return nil, fmt.Errorf("unknown log format %q; use text or json", format)
}
