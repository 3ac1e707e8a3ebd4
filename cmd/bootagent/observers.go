package main

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"time"

	"bootagent/internal/agent"
	"bootagent/internal/bootstrap"
	"bootagent/internal/display"
	"bootagent/internal/logs"
)

// observers leaves the console and the login banner to the machine's own agent. One with a run
// directory of its own is someone's experiment.
func (g *globals) observers() []func(agent.Status) {
	if os.Geteuid() != 0 || g.runDir != defaultRunDir {
		return nil
	}
	return []func(agent.Status){(&display.Banner{Root: "/"}).Show}
}

// withLiveSteps calls converge with an agent whose steps are drawn, if there is a terminal to draw on.
func (g *globals) withLiveSteps(converge func(*agent.Agent) error) error {
	a := g.agentByHand(g.machine())
	if g.logFormat != "text" || !display.StyleOf(os.Stderr).Moves {
		return converge(a)
	}
	live := display.StartLive(os.Stderr)
	a.Observers = append(a.Observers, live.Show)
	a.Log = live.Logger(func(out io.Writer) *slog.Logger {
		log, _ := logs.New(out, "text", false, &g.redactor) // The format is known.
		return log
	})
	err := converge(a)
	if status := live.Close(); status != nil && errors.Is(err, bootstrap.ErrStepFailed) {
		_ = display.Diagnosis(os.Stderr, display.StyleOf(os.Stderr), *status, time.Now())
	}
	return err
}
