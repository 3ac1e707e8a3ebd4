package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bootagent/internal/agent"
	"bootagent/internal/install"
	"bootagent/internal/source"
)

func installCommand(g *globals) *cobra.Command {
	var noStart bool
	command := &cobra.Command{
		Use:   "install",
		Short: "Put the binary and its systemd unit in place, and queue the unit",
		Long: `Put the binary and its systemd unit in place, and queue the unit without waiting for it.

The unit keeps the flags given here, and reads the --config sources at each start. Where the
deb or rpm is installed, its unit stays in force and the flags go into a drop-in.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if os.Geteuid() != 0 {
				return errors.New("install writes a systemd unit; run it as root")
			}
			flags, err := g.serviceFlags(command.Root().PersistentFlags())
			if err != nil {
				return &agent.InputError{Err: err}
			}
			return install.Install(command.Context(), g.log, g.machine().systemd, install.Options{Flags: flags, StateDir: g.stateDir, NoStart: noStart})
		},
	}
	command.Flags().BoolVar(&noStart, "no-start", false, "only enable the unit, as when building an image")
	return command
}

// serviceFlags repeats the global flags that were given, so that they hold from any directory.
func (g *globals) serviceFlags(given *pflag.FlagSet) (flags []string, err error) {
	for _, name := range g.configs {
		if name == "-" {
			return nil, errors.New("the service cannot read its config from standard input; write it to " + agent.ConfigDir + "/config.yaml")
		}
		if err := source.CheckConfigName(name); err != nil {
			return nil, err
		}
		if name != "user-data" && source.Ref(name).Scheme() == "" {
			if name, err = filepath.Abs(name); err != nil {
				return nil, err
			}
		}
		flags = append(flags, "--config="+name)
	}
	given.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && flag.Name != "config" {
			flags = append(flags, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return flags, nil
}
