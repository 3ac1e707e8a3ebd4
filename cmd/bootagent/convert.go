package main

import (
	"github.com/spf13/cobra"

	"bootagent/internal/konlet"
)

func convertCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "convert [source...]",
		Short: "Print the config that equals a konlet gce-container-declaration",
		Long: `Print the config that equals a konlet gce-container-declaration, on any machine and without root.

Arguments are further layers, after any --config. All are merged into the one config that is printed.`,
		Example: "  bootagent convert declaration.yaml > bootagent.yaml\n  bootagent convert gce:instance/attributes/gce-container-declaration",
		RunE: func(command *cobra.Command, sources []string) error {
			g.configs = append(g.configs, sources...)
			converted, err := g.offlineLoader().Convert(command.Context(), g.log)
			if err != nil {
				return err
			}
			text, err := konlet.Print(converted)
			if err == nil {
				_, err = command.OutOrStdout().Write(text)
			}
			return err
		},
	}
}
