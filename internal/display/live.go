package display

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"bootagent/internal/agent"
)

const frameInterval = 100 * time.Millisecond

// Live keeps the running steps at the foot of a terminal, while the log scrolls above them.
//
// Between frames the cursor rests above the steps, and no mode of the terminal stays changed. So one
// code erases them whatever was typed or resized meanwhile, and a killed agent leaves nothing to reset.
type Live struct {
	out     io.Writer
	stop    chan struct{}
	stopped sync.WaitGroup

	mu     sync.Mutex
	status *agent.Status
	// tone is the color of the log record that is being written.
	tone     color
	isClosed bool
}

// StartLive draws on out, a terminal, until Close.
func StartLive(out io.Writer) *Live {
	l := &Live{out: out, stop: make(chan struct{})}
	l.stopped.Go(func() {
		for ticks := time.Tick(frameInterval); ; {
			select {
			case <-l.stop:
				return
			case <-ticks:
				l.mu.Lock()
				_ = l.draw("") // The log reports a terminal that is gone.
				l.mu.Unlock()
			}
		}
	})
	return l
}

// Show sets what the next frame draws.
func (l *Live) Show(status agent.Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.status = &status
}

// Close erases the steps, and returns the last status shown, if any. The log goes on.
func (l *Live) Close() *agent.Status {
	close(l.stop)
	l.stopped.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isClosed = true
	_ = l.draw("")
	return l.status
}

// draw writes in one piece, so that nothing flickers.
func (l *Live) draw(log string) error {
	const eraseDown, up, noWrap, wrap = "\r\x1b[J", "\x1b[A", "\x1b[?7l", "\x1b[?7h"
	text := eraseDown + log
	if l.status != nil && !l.isClosed {
		lines := frame(StyleOf(l.out), *l.status, time.Now())
		text += noWrap + "\n" + strings.Join(lines, "\n") + wrap + "\r" + strings.Repeat(up, len(lines))
	}
	_, err := io.WriteString(l.out, text)
	return err
}

// Logger returns a log whose lines go above the steps. build makes the usual one, for a writer.
func (l *Live) Logger(build func(io.Writer) *slog.Logger) *slog.Logger {
	return slog.New(liveHandler{Handler: build(liveWriter{l}).Handler(), live: l})
}

// liveWriter is called only from Handle, which holds the lock.
type liveWriter struct{ *Live }

func (w liveWriter) Write(lines []byte) (int, error) {
	p := page{Style: StyleOf(w.out)}
	p.say(w.tone, "%s", lines)
	return len(lines), w.draw(p.String())
}

type liveHandler struct {
	slog.Handler
	live *Live
}

func (h liveHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return liveHandler{h.Handler.WithAttrs(attrs), h.live}
}

func (h liveHandler) Handle(ctx context.Context, record slog.Record) error {
	event := ""
	for attr := range record.Attrs {
		if attr.Key == "event" {
			event = attr.Value.String()
		}
	}
	h.live.mu.Lock()
	defer h.live.mu.Unlock()
	switch {
	case event == "start": // The steps at the foot show it.
		return nil
	case record.Level >= slog.LevelError:
		h.live.tone = red
	case record.Level >= slog.LevelWarn:
		h.live.tone = yellow
	case event == "end" || event == "ready":
		h.live.tone = green
	default:
		h.live.tone = plain
	}
	return h.Handler.Handle(ctx, record)
}
