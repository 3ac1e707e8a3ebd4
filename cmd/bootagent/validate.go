package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func validateCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "validate [source...]",
		Short: "Check a config, on any machine and without root",
		Long: `Check a config, on any machine and without root. No secret is read and nothing is changed.

Every fault is printed as file:line:column: message. Arguments are further layers, after any --config.`,
		Example: "  bootagent validate bootagent.yaml production.yaml",
		RunE: func(command *cobra.Command, sources []string) error {
			g.configs = append(g.configs, sources...)
			if _, err := g.offlineLoader().Load(command.Context(), g.log); err != nil {
				return err
			}
			_, err := fmt.Fprintln(command.OutOrStdout(), "The config is valid.")
			return err
		},
	}
}
