package main

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/spf13/cobra"

	"bootagent/internal/agent"
	"bootagent/internal/bootstrap"
	"bootagent/internal/display"
)

func statusCommand(g *globals) *cobra.Command {
	var asJSON, wait bool
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the state of every step",
		Long:  "Show the state of every step. The exit code is 1 if the boot has failed.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			status, err := agent.ReadStatus(g.runDir)
			if wait {
				ctx, cancel := context.WithTimeout(command.Context(), timeout)
				defer cancel()
				status, err = agent.AwaitStatus(ctx, g.runDir)
			}
			if status.State == "" {
				return err
			}
			var printErr error
			if asJSON {
				printErr = printJSON(command.OutOrStdout(), status)
			} else {
				printErr = display.Status(command.OutOrStdout(), status.Report)
			}
			if err == nil && status.State == bootstrap.Broken {
				err = errReported
			}
			return cmp.Or(printErr, err)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.Flags().BoolVar(&wait, "wait", false, "first wait until the boot is ready or has failed")
	command.Flags().DurationVar(&timeout, "timeout", 30*time.Minute, "how long --wait may wait")
	return command
}

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
