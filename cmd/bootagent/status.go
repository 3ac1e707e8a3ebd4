package main

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/spf13/cobra"

	"bootagent/internal/agent"
	"bootagent/internal/display"
	"bootagent/internal/state"
)

type statusOptions struct {
	asJSON, timeline, previous, wait bool
	timeout                          time.Duration
}

func statusCommand(g *globals) *cobra.Command {
	var options statusOptions
	command := &cobra.Command{
		Use:   "status",
		Short: "Show what is wrong or awaited, what to do next, and the state of every step",
		Long: `Show what is wrong or awaited, what to do next, and the state of every step.

The exit code is 1 if the boot has failed or was left unfinished, or if a probe fails now.`,
		Example: "  bootagent status --wait\n  bootagent status --previous --timeline",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			status, err := options.read(command.Context(), g)
			if status.State == "" {
				return err
			}
			if err == nil && status.NeedsHelp() {
				err = errReported
			}
			return cmp.Or(options.print(command.OutOrStdout(), status), err)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&options.asJSON, "json", false, "print JSON")
	flags.BoolVar(&options.timeline, "timeline", false, "draw the steps as bars, and mark the critical path")
	flags.BoolVar(&options.previous, "previous", false, "show the boot before this one")
	flags.BoolVar(&options.wait, "wait", false, "first wait until the boot is ready or has failed")
	flags.DurationVar(&options.timeout, "timeout", 30*time.Minute, "how long --wait may wait")
	command.MarkFlagsMutuallyExclusive("json", "timeline")
	command.MarkFlagsMutuallyExclusive("previous", "wait")
	return command
}

func (o statusOptions) read(ctx context.Context, g *globals) (agent.Status, error) {
	switch {
	case o.previous:
		return agent.ReadPreviousStatus(state.Open(g.stateDir), g.runDir)
	case o.wait:
		ctx, cancel := context.WithTimeout(ctx, o.timeout)
		defer cancel()
		return agent.AwaitStatus(ctx, g.runDir, g.machine().systemd)
	}
	return agent.ReadStatus(g.runDir)
}

func (o statusOptions) print(out io.Writer, status agent.Status) error {
	switch {
	case o.asJSON:
		return printJSON(out, status)
	case o.timeline:
		return display.Timeline(out, display.StyleOf(out), status, time.Now())
	}
	return display.Status(out, display.StyleOf(out), status, time.Now())
}

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
