package main

import (
	"errors"

	"github.com/spf13/cobra"

	"bootagent/internal/agent"
	"bootagent/internal/display"
)

func planCommand(g *globals) *cobra.Command {
	var options agent.ApplyOptions
	var asJSON, mermaid bool
	command := &cobra.Command{
		Use:   "plan",
		Short: "Show what apply would change, and change nothing",
		Long: `Show what apply would change, in order, and change nothing. Vars and secrets are read.

A step that cannot be looked at until an earlier one has made its change is marked with ?.
The exit code is 1 if a required step would fail.`,
		Example: "  bootagent plan -c bootagent.yaml\n  bootagent plan -c bootagent.yaml --mermaid > boot.mmd",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			out := command.OutOrStdout()
			if mermaid {
				graph, err := g.offlineLoader().Load(command.Context(), g.log)
				if err != nil {
					return err
				}
				return display.Mermaid(out, graph.Outlines())
			}
			a := g.agentByHand(g.machine())
			a.Config.Timeout = interactiveTimeout
			report, pruned, err := a.Plan(command.Context(), options)
			if report.Steps == nil || command.Context().Err() != nil {
				return err
			}
			plan := display.NewPlan(report, pruned)
			if asJSON {
				return errors.Join(err, printJSON(out, plan))
			}
			return errors.Join(err, plan.Print(out, display.StyleOf(out)))
		},
	}
	addApplyFlags(command, &options)
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.Flags().BoolVar(&mermaid, "mermaid", false, "print the graph of steps for Mermaid instead, on any machine and without root")
	for _, other := range []string{"json", "only", "prune", "bake"} {
		command.MarkFlagsMutuallyExclusive("mermaid", other)
	}
	return command
}
