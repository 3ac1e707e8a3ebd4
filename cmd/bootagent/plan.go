package main

import (
	"errors"

	"github.com/spf13/cobra"

	"bootagent/internal/agent"
	"bootagent/internal/display"
)

func planCommand(g *globals) *cobra.Command {
	var options agent.ApplyOptions
	command := &cobra.Command{
		Use:   "plan",
		Short: "Show what apply would change, and change nothing",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			report, pruned, err := g.agent(g.machine()).Plan(command.Context(), options)
			if report.Steps == nil {
				return err
			}
			return errors.Join(err, display.Plan(command.OutOrStdout(), report, pruned))
		},
	}
	addApplyFlags(command, &options)
	return command
}
