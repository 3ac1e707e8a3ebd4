// Package packages is the packages section: apt and dnf packages, and their repositories.
package packages

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/systemd"
	"bootagent/internal/web"
)

// Machine is what packages need from the agent.
type Machine struct {
	Web     *web.Client
	Systemd *systemd.Client
}

// Section returns the packages section.
func Section(machine Machine) bootstrap.Section {
	turn := semaphore.NewWeighted(1)
	return bootstrap.Define(bootstrap.Section{
		Name: "packages",
		Doc:  "Packages to install with apt or dnf, and their repositories.",
		// An image's own unattended upgrade can hold the lock for many minutes after the first boot.
		Timeout:      15 * time.Minute,
		ImageRecords: []string{unfinishedKind},
	}, func(name string, spec Spec) bootstrap.Step {
		return &step{Spec: spec, machine: machine, name: name, turn: turn}
	})
}

// repositories go first, so that any entry can install from them.
const repositories bootstrap.Name = "the package repositories"

// unfinishedKind records an entry's installation from its start to its success.
const unfinishedKind = "packages"

type step struct {
	Spec
	machine Machine
	name    string
	turn    *semaphore.Weighted
}

func (*step) Baking() bootstrap.Baking { return bootstrap.Baked }

func (s *step) Links(links *bootstrap.Links) {
	links.Provides(bootstrap.Packages)
	links.UsesNetwork()
	links.Follows(bootstrap.SystemDisks)
	for _, settings := range []config.Path{"/etc/apt", "/etc/dpkg", "/etc/dnf", "/etc/yum.repos.d", "/etc/pki/rpm-gpg", "/usr/share/keyrings"} {
		links.ReadsTree(settings)
	}
	for _, item := range s.Install {
		name, _, _ := strings.Cut(string(item), "=")
		links.Provides(bootstrap.Package(name))
		links.Reads(config.Path(item))
	}
	if s.Repository == nil {
		links.Follows(repositories)
		return
	}
	links.Provides(repositories)
	links.Reads(s.Repository.KeyFile)
	links.ReadsTree(s.Repository.URL.directory())
}

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) error {
	if !s.turn.TryAcquire(1) {
		done := func() {}
		if !task.DryRun {
			done = task.Waiting("another packages entry")
		}
		err := s.turn.Acquire(ctx, 1)
		if done(); err != nil {
			return err
		}
	}
	defer s.turn.Release(1)
	m, err := s.manager(task)
	if err != nil {
		return err
	}
	if s.Repository != nil {
		if err := s.convergeRepository(task, m); err != nil {
			return err
		}
	}
	missing, err := s.missing(ctx, task, m)
	if err != nil {
		return err
	}
	unfinished, err := task.State.Load(unfinishedKind, s.name, &struct{}{})
	if err != nil || (len(missing) == 0 && !unfinished) {
		return err
	}
	if task.DryRun {
		return s.install(ctx, task, m, missing)
	}
	if err := task.Await(ctx, "the package manager's lock", func() error { return m.free(ctx) }); err != nil {
		return err
	}
	defer s.machine.Systemd.ReleaseJobs(ctx, func(unit, behind string) {
		task.Log.Warn("starting " + unit + " ahead of " + behind + ", which waits for the installation that waits for it")
	})()
	if err := task.State.Save(unfinishedKind, s.name, struct{}{}); err != nil {
		return err
	}
	if err := m.repair(ctx); err != nil {
		return err
	}
	// The lock's holder or the repair may have installed some.
	if missing, err = s.missing(ctx, task, m); err != nil {
		return err
	}
	if err := s.install(ctx, task, m, missing); err != nil {
		return err
	}
	return task.State.Delete(unfinishedKind, s.name)
}
