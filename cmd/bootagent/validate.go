package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
)

// interactiveTimeout bounds the reading of a config for someone who is waiting at a terminal.
const interactiveTimeout = 30 * time.Second

func validateCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "validate [source...]",
		Short: "Check a config, on any machine and without root",
		Long: `Check a config, on any machine and without root. No secret is read and nothing is changed.

Every fault is printed as file:line:column: message. Arguments are further layers, after any --config.`,
		Example: "  bootagent validate bootagent.yaml production.yaml",
		RunE: func(command *cobra.Command, sources []string) error {
			g.configs = append(g.configs, sources...)
			m := g.machine()
			m.offline = true
			loader := g.agent(m).Config
			loader.Timeout = interactiveTimeout
			if _, err := loader.Load(command.Context(), g.log); err != nil {
				return err
			}
			_, err := fmt.Fprintln(command.OutOrStdout(), "The config is valid.")
			return err
		},
	}
}
