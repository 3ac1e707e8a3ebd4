package main

import (
	"github.com/spf13/cobra"

	"bootagent/internal/schema"
)

func schemaCommand(g *globals) *cobra.Command {
	var markdown bool
	command := &cobra.Command{
		Use:   "schema",
		Short: "Print the config's JSON Schema, for completion in editors",
		Example: `  bootagent schema > bootagent.schema.json
  # Then start the config with: # yaml-language-server: $schema=bootagent.schema.json`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			sections := g.machine().sections()
			content, err := schema.JSON(sections)
			if markdown {
				content = schema.Reference(sections)
			}
			if err == nil {
				_, err = command.OutOrStdout().Write(content)
			}
			return err
		},
	}
	command.Flags().BoolVar(&markdown, "markdown", false, "print the config reference instead")
	return command
}
