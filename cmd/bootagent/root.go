package main

import "github.com/spf13/cobra"

func rootCommand(g *globals) *cobra.Command {
	root := &cobra.Command{
		Use:   "bootagent",
		Short: "Take a fresh cloud VM to a working, healthy one from a short YAML file",
		Long: `bootagent takes a fresh cloud VM to a working, healthy one from a short YAML file.

Exit codes: 0 success, 1 a step failed, 2 bad config or usage.`,
		Version:           version,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return g.resolve(command) },
	}
	g.register(root.PersistentFlags())
	root.AddCommand(
		applyCommand(g),
		cleanCommand(g),
		convertCommand(g),
		drainCommand(g),
		doctorCommand(g),
		installCommand(g),
		pinCommand(g),
		planCommand(g),
		runCommand(g),
		schemaCommand(g),
		statusCommand(g),
		userDataCommand(g),
		validateCommand(g),
		versionCommand(),
	)
	return root
}
