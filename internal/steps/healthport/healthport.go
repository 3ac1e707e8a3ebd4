// Package healthport is the health section: where the service listens, and what else it checks.
package healthport

import (
	"context"
	"maps"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/health"
	"bootagent/internal/retry"
)

// Spec is the health section.
type Spec struct {
	Listen       health.Address          `key:"listen" default:":9180" doc:"The address of the health port."`
	OpenFirewall bool                    `key:"open_firewall" default:"true" doc:"Opens the port to every address if the host's firewall drops inbound traffic. False leaves that to a firewall entry."`
	Checks       map[string]health.Probe `key:"checks" doc:"Further probes, by name, that must pass for /readyz."`
}

// Firewall lets a port through the host's firewall. An empty address stands for none.
type Firewall interface {
	OpenEarly(health.Address)
	Open(context.Context, *bootstrap.Task, health.Address) error
}

// Section returns the health section. server is nil in every command but run.
func Section(server *health.Server, prober *health.Prober, firewall Firewall) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name:   "health",
		Doc:    "The port on which `bootagent run` serves health and metrics. Without this section, no port is opened.",
		Single: true,
		Absent: func() {
			if server != nil {
				server.Close()
			}
		},
	}, func(_ string, spec Spec) bootstrap.Step {
		return &step{Spec: spec, server: server, prober: prober, firewall: firewall}
	})
}

type step struct {
	Spec
	server   *health.Server
	prober   *health.Prober
	firewall Firewall
}

func (*step) Links(*bootstrap.Links) {}

// BeforeSteps opens the port, unless the address waits for a value. Converge reports any failure.
func (s *step) BeforeSteps() {
	if s.server != nil && s.Listen.Validate() == nil {
		_ = s.server.Listen(s.Listen)
		s.firewall.OpenEarly(s.exposed())
	}
}

func (s *step) exposed() health.Address {
	if !s.OpenFirewall {
		return ""
	}
	return s.Listen
}

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) error {
	if err := s.firewall.Open(ctx, task, s.exposed()); err != nil || s.server == nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(s.Checks)) {
		task.Monitor(bootstrap.Probe{
			Name:     "health.checks." + name,
			Check:    func(ctx context.Context) error { return s.prober.Check(ctx, s.Checks[name]) },
			External: true,
		})
	}
	return retry.Transient(s.server.Listen(s.Listen))
}
