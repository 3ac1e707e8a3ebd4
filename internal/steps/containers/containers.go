// Package containers is the containers section, and the pull that goes with each entry.
package containers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud"
	"bootagent/internal/health"
	"bootagent/internal/host/docker"
	"bootagent/internal/web"
)

const (
	sectionName = "containers"
	pullTimeout = 15 * time.Minute
)

// Machine is what the section works with.
type Machine struct {
	Docker *docker.Client
	Cloud  *cloud.Cloud
	Prober *health.Prober
	Web    *web.Client
}

// Section returns the containers section.
func Section(machine Machine) bootstrap.Section {
	images := bootstrap.Define(bootstrap.Section{Name: "images", Timeout: pullTimeout},
		func(_ string, spec ImageSpec) bootstrap.Step { return &imageStep{ImageSpec: spec, Machine: machine} })
	return bootstrap.Define(bootstrap.Section{
		Name:            sectionName,
		Doc:             "Docker containers, with Compose's keys. Each image is pulled by a step of its own, images.NAME.",
		CalledElsewhere: []string{"services"},
		Companion:       &images,
		Prune:           machine.prune,
		Leftovers:       machine.leftovers,
		Clean:           machine.clean,
	}, func(entry string, spec Spec) bootstrap.Step { return &step{Spec: spec, Machine: machine, entry: entry} })
}

type step struct {
	Spec
	Machine
	entry string
}

func (s *step) name() string {
	if s.ContainerName != "" {
		return string(s.ContainerName)
	}
	return s.entry
}

func containerNamed(name string) bootstrap.Name { return bootstrap.Name("container " + name) }

func (s *step) Links(links *bootstrap.Links) {
	links.Needs(bootstrap.Docker)
	links.UsesNetwork()
	links.Owns(containerNamed(s.name()))
	s.WatchLinks(links)
	for _, volume := range s.Volumes {
		links.Watches(volume.hostPath())
	}
	for _, option := range s.SecurityOpt {
		links.Reads(option.profilePath())
	}
	for _, other := range s.sharesWith() {
		links.Needs(containerNamed(other))
	}
}

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) error {
	if !validName().MatchString(s.name()) {
		return fmt.Errorf("%q cannot name a container: Docker wants two characters or more, and a letter or digit first; set container_name", s.name())
	}
	found, err := s.survey(ctx, task)
	if task.DryRun && (errors.Is(err, docker.ErrUnreachable) || errors.Is(err, errNoImage)) {
		return task.Change(fmt.Sprintf("run container %s from %s", s.name(), s.Image), nil)
	}
	if err != nil {
		return err
	}
	if err := enrol(task, s.entry); err != nil {
		return err
	}
	current, err := s.settle(ctx, task, found)
	if err != nil || current == nil {
		return err
	}
	if err := s.run(ctx, task, current); err != nil {
		return err
	}
	if err := s.await(ctx, task, current.ID); err != nil {
		return err
	}
	s.removeRetiredImages(ctx, task, s.entry)
	return nil
}

// awaitEngine waits for Docker, which at boot is often still starting.
func (m Machine) awaitEngine(ctx context.Context, task *bootstrap.Task) error {
	return task.Await(ctx, "Docker", func() error { return m.Docker.Ping(ctx) })
}
