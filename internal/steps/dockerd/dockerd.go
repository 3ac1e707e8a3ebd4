// Package dockerd is the docker section: the daemon's settings, the disks that it must wait for and
// its way onto the network. All of them come into force together, with one restart at most.
package dockerd

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/docker"
	"bootagent/internal/host/systemd"
	"bootagent/internal/web"
)

const (
	dockerUnit      = "docker.service"
	containerdUnit  = "containerd.service"
	settingsPath    = "/etc/docker/daemon.json"
	defaultDataRoot = "/var/lib/docker"
	containerdRoot  = "/var/lib/containerd"
)

// Spec is the docker section.
type Spec struct {
	Daemon   config.Data `key:"daemon" doc:"Settings for daemon.json, by Docker's own names. They are merged with what is there: maps by key, and lists as a union."`
	DataRoot config.Path `key:"data_root" doc:"Where Docker keeps images, containers and volumes. On a managed disk, Docker cannot start without that disk."`
}

// Validate checks the shape of the settings. Their meaning is the daemon's to judge.
func (s *Spec) Validate(c *config.Check) {
	if _, isMap := s.Daemon.Text().(map[string]any); s.Daemon.IsSet() && !isMap {
		c.Failf("daemon", "must be a map of daemon.json's keys")
	}
	if c.Has("daemon.data-root") {
		c.Failf("daemon.data-root", "use docker.data_root, which also waits for the disk")
	}
}

// Machine is what the section works with.
type Machine struct {
	Docker  *docker.Client
	Systemd *systemd.Client
	Web     *web.Client
}

// Section returns the docker section.
func Section(machine Machine) bootstrap.Section {
	refused := &atomic.Pointer[refusal]{}
	return bootstrap.Define(bootstrap.Section{
		Name:   "docker",
		Doc:    "The Docker daemon's settings. They come into force by a reload where that is enough, and otherwise by one restart.",
		Single: true,

		ImageRecords: []string{recordKind},
		Implied: func(graph *bootstrap.Graph) bootstrap.Step {
			isNeeded := graph.MightNeed(bootstrap.Docker)
			if !isNeeded && !graph.MightProvide(bootstrap.Network) && !graph.MightMount(defaultDataRoot) && !graph.MightMount(containerdRoot) {
				return nil
			}
			return &step{Machine: machine, refused: refused, isImplied: true, isNeeded: isNeeded}
		},
	}, func(_ string, spec Spec) bootstrap.Step {
		return &step{Spec: spec, Machine: machine, refused: refused, isNeeded: true}
	})
}

type step struct {
	Spec
	Machine
	// isImplied is set if the config has no docker section. It then takes back no earlier setting.
	isImplied bool
	// isNeeded is set if a stopped daemon is to be started.
	isNeeded bool
	refused  *atomic.Pointer[refusal]
}

func (*step) Baking() bootstrap.Baking { return bootstrap.BakedIfNeeded }

func (s *step) Links(links *bootstrap.Links) {
	links.Provides(bootstrap.Docker)
	links.UsesNetwork()
	links.Follows(bootstrap.Packages)
	links.Reads(cmp.Or(s.DataRoot, defaultDataRoot))
	links.Reads(containerdRoot)
	links.ReadsTree("/etc/docker") // Such as a registry's CA, which must be there before the first pull.
	links.Writes(config.Path(guardPath(dockerUnit)))
	if s.Daemon.IsSet() || s.DataRoot != "" {
		links.Fills(settingsPath)
	}
}

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) error {
	u, err := s.planUpdate(task)
	if err != nil {
		return err
	}
	if refused := s.refused.Load(); refused != nil && refused.settings == string(u.settings.content) {
		return refused.err
	}
	if err := u.write(task); err != nil {
		return err
	}
	err = s.enforce(ctx, task, u)
	if errors.Is(err, systemd.ErrNotRunning) && s.isImplied {
		err = nil // Docker, if it is there at all, is run in some other way.
	}
	if errors.Is(err, errRefused) && u.settings.changes() && ctx.Err() == nil {
		return s.rollBack(ctx, task, u, err)
	}
	if err != nil {
		return err
	}
	return u.commit(task)
}
