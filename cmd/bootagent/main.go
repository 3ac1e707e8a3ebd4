// Command bootagent takes a fresh cloud VM to a working, healthy one from a short YAML file.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"bootagent/internal/agent"
	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/proc"
	_ "bootagent/internal/memory/pace"
)

const (
	exitFailed   = 1
	exitBadInput = 2
)

// errReported fails a command that has already said why.
var errReported = errors.New("reported")

func main() {
	serveAsEntrypoint()
	proc.AbortOnCrash()
	// The modes of what the agent makes must not depend on who started it.
	syscall.Umask(0o022)
	os.Exit(run())
}

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	g := &globals{}
	command, err := rootCommand(g).ExecuteContextC(ctx)

	_, isInput := errors.AsType[*agent.InputError](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported), errors.Is(err, bootstrap.ErrStepFailed):
		return exitFailed
	case !g.parsed:
		fmt.Fprintf(os.Stderr, "bootagent: %v\nSee %s --help.\n", err, command.CommandPath())
		return exitBadInput
	case ctx.Err() != nil:
		g.printError(errors.New("interrupted; running it again picks up from here"))
		return exitFailed
	}
	if g.printError(err); isInput {
		return exitBadInput
	}
	return exitFailed
}

func (g *globals) printError(err error) {
	message := g.redactor.Redact(err.Error())
	if g.logFormat == "json" {
		g.log.Error(message)
	} else if _, ok := errors.AsType[config.Faults](err); ok {
		fmt.Fprintln(os.Stderr, message) // Bare, so that editors can read file:line:column.
	} else {
		fmt.Fprintln(os.Stderr, "bootagent:", message)
	}
}
