package main

import (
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

SIGHUP reads the config again. A config with faults leaves the running one in force.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)

			m := g.machine()
			service := &agent.Service{Agent: g.agent(m), Reload: reload}
			service.Monitor = health.NewMonitor(g.log, service.Run)
			m.healthPort = health.NewServer(service.Monitor)
			defer m.healthPort.Close()
			return service.Serve(command.Context())
		},
	}
}
