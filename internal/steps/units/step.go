package units

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/health"
	"bootagent/internal/host/mounts"
	"bootagent/internal/host/systemd"
	"bootagent/internal/managed"
	"bootagent/internal/web"
)

const sectionName = "units"

// Section returns the units section.
func Section(client *systemd.Client, prober *health.Prober, web *web.Client) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name:            sectionName,
		Doc:             "systemd services and timers, and drop-ins for, starts of and masks on units that others own.",
		CalledElsewhere: []string{"services"},
		Prune: func(ctx context.Context, task *bootstrap.Task, keep []string) error {
			return prune(ctx, client, task, keep)
		},
		Leftovers: func(task *bootstrap.Task, keep []string) (map[string]bootstrap.Step, error) {
			return leftovers(client, task, keep)
		},
		Clean: func(ctx context.Context, task *bootstrap.Task) error { return prune(ctx, client, task, nil) },
	}, func(name string, spec Spec) bootstrap.Step {
		return &step{systemd: client, prober: prober, web: web, spec: spec, name: systemd.FullName(cmp.Or(string(spec.Name), name))}
	})
}

type step struct {
	systemd *systemd.Client
	prober  *health.Prober
	web     *web.Client
	spec    Spec
	// name is the unit's, with its suffix.
	name string
}

func (s *step) isForeign() bool { return len(s.spec.Run) == 0 }

func (s *step) Links(links *bootstrap.Links) {
	links.Owns(bootstrap.Unit(s.name))
	if s.name == "docker.service" {
		links.Provides(bootstrap.Docker)
	}
	if s.spec.State == "masked" {
		return // A mask is often meant to keep a package from starting its service.
	}
	links.Follows(bootstrap.Packages)
	links.UsesNetwork()
	links.NeedsOwner(s.spec.User)
	unitFile := config.Path(systemd.UnitPath(s.name))
	links.Watches(unitFile + ".d")
	if s.isForeign() {
		links.Watches(unitFile)
	}
	for _, arg := range s.spec.Run {
		if flag, value, found := strings.Cut(arg, "="); found && strings.HasPrefix(flag, "-") {
			arg = value
		}
		links.Watches(config.Path(arg))
	}
	for _, value := range s.spec.Environment {
		if !value.IsSecret() {
			links.Watches(config.Path(value.Reveal()))
		}
	}
	for _, file := range s.spec.Systemd.Service["EnvironmentFile"] {
		links.Watches(config.Path(strings.TrimPrefix(string(file), "-")))
	}
	for _, path := range append([]config.Path{s.spec.WorkingDir}, s.spec.Uses...) {
		links.ReadsTree(path)
	}
	s.spec.WatchLinks(links)
	for _, key := range []directiveKey{"After", "Requires", "Wants", "BindsTo"} {
		for _, names := range s.spec.Systemd.Unit[key] {
			for name := range strings.FieldsSeq(string(names)) {
				links.Follows(bootstrap.Unit(name))
				if name == "docker.service" {
					links.Follows(bootstrap.Docker)
				}
			}
		}
	}
}

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) error {
	if err := unitName(s.name).Validate(); err != nil {
		return fmt.Errorf("%s %w; set name", s.name, err)
	}
	if recorded, err := managed.Recorded(task); err != nil {
		return err
	} else if id := recorded[s.name]; id != "" && !strings.HasPrefix(id, sectionName+".") {
		return fmt.Errorf("%s belongs to %s; to adjust it, write a drop-in into %s.d with a files entry", s.name, id, systemd.UnitPath(s.name))
	}
	// The entry may have named another unit before.
	if err := removeIf(ctx, s.systemd, task, func(unit, id string) bool { return id == task.ID && unit != s.name }); err != nil {
		return err
	}
	if s.spec.State == "masked" {
		return managed.Mask(ctx, s.systemd, task, s.name)
	}
	version, err := s.systemd.Version(ctx)
	if err != nil {
		return err
	}
	unit := s.unit(version)
	unit.Mounts = task.Mounts
	if !unit.Foreign {
		if err := mounts.CheckExecutable(unit.Program); err != nil {
			return err
		}
	}
	installed, err := managed.Install(ctx, s.systemd, task, unit)
	switch {
	case err != nil:
		return err
	case s.spec.State == "installed":
		return installed.Refresh(ctx, s.spec.Spec, s.prober)
	case s.spec.State == "stopped":
		return installed.Stop(ctx)
	}
	if err := installed.Start(ctx, s.spec.Spec, s.prober); err != nil {
		return err
	}
	return installed.AwaitReady(ctx, s.spec.Spec, s.prober)
}
