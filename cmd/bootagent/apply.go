package main

import (
	"github.com/spf13/cobra"

	"bootagent/internal/agent"
)

func applyCommand(g *globals) *cobra.Command {
	var options agent.ApplyOptions
	command := &cobra.Command{
		Use:   "apply",
		Short: "Bring this machine to the config, once",
		Long: `Bring this machine to the config, once.

On a terminal the running steps are shown live. Elsewhere, or with TERM=dumb, there is only the log.`,
		Example: "  bootagent apply -c bootagent.yaml\n  bootagent apply --only containers.app",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return g.withLiveSteps(func(a *agent.Agent) error { return a.Apply(command.Context(), options) })
		},
	}
	addApplyFlags(command, &options)
	return command
}

func addApplyFlags(command *cobra.Command, options *agent.ApplyOptions) {
	command.Flags().StringArrayVar(&options.Only, "only", nil, "take only the step with this `id`, and what it needs; may be repeated")
	command.Flags().BoolVar(&options.Prune, "prune", false, "then remove the containers and units that bootagent made and the config no longer names")
	command.Flags().BoolVar(&options.Bake, "bake", false, "for an image: take only the packages, downloads and pulls that need no secret, disk or identity")
	command.MarkFlagsMutuallyExclusive("only", "prune", "bake")
}
