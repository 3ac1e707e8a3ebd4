package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"bootagent/internal/agent"
	"bootagent/internal/health"
)

func runCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Run as the service: serve health, converge, retry and refresh",
		Long: `Run as the service: serve health, converge, retry what failed, refresh, and drain at the VM's end.

SIGHUP reads the config again. A config with faults leaves the running one in force.
With no --config and none to be found, it does nothing and exits with 0.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)

			m := g.machine()
			service := &agent.Service{Agent: g.agent(m), Reload: reload}
			service.Monitor = health.NewMonitor(g.log, service.Run)
			m.healthPort = health.NewServer(service.Monitor)
			defer m.healthPort.Close()
			err := service.Serve(command.Context())
			if errors.Is(err, agent.ErrNoConfig) {
				g.log.Info("there is no config for this machine, so there is nothing to do")
				return nil
			}
			return err
		},
	}
}
