// Package runners is the runners section: CI runners, registered once and run as systemd units.
package runners

import (
	"context"
	"sync"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/health"
	"bootagent/internal/host/systemd"
	"bootagent/internal/managed"
	"bootagent/internal/secrets"
	"bootagent/internal/service"
	"bootagent/internal/source"
	"bootagent/internal/web"
)

// Spec is an entry of the runners section.
type Spec struct {
	GitLab      *GitLab                            `key:"gitlab" doc:"Makes it a GitLab runner."`
	GitHub      *GitHub                            `key:"github" doc:"Makes it a GitHub Actions runner."`
	Environment map[managed.Variable]secrets.Value `key:"environment,pairs" doc:"Environment variables of the runner's own process. Those that hold a secret go into a file in the run directory."`
	service.Spec
	service.Route
}

// Validate requires one kind of runner.
func (s *Spec) Validate(c *config.Check) { c.OneOf("gitlab", "github") }

// Machine is what runners need of the VM.
type Machine struct {
	Systemd *systemd.Client
	Prober  *health.Prober
	Web     *web.Client
	Sources *source.Reader
	// InstanceID tells this VM from one that was started from its disk image.
	InstanceID func(context.Context) (string, error)
	// TagInstance sets tags of this VM in its cloud.
	TagInstance func(context.Context, map[string]string) error
}

const sectionName = "runners"

type section struct {
	Machine
	gitlab *gitlabHost
	// kinds holds each entry's kind of record. An entry that has changed its kind leaves a runner of the old one behind.
	kinds sync.Map
}

// Section returns the runners section.
func Section(machine Machine) bootstrap.Section {
	s := &section{Machine: machine, gitlab: &gitlabHost{Machine: machine}}
	return bootstrap.Define(bootstrap.Section{
		Name:      sectionName,
		Doc:       "CI runners, registered once and run as systemd units.",
		Prune:     s.prune,
		Leftovers: s.leftovers,
		Clean:     func(ctx context.Context, task *bootstrap.Task) error { return s.prune(ctx, task, nil) },
	}, func(name string, spec Spec) bootstrap.Step {
		if spec.GitHub != nil {
			s.kinds.Store(name, githubKind)
			return &githubRunner{Machine: machine, name: name, entry: spec, spec: *spec.GitHub}
		}
		s.kinds.Store(name, gitlabKind)
		return s.gitlab.runner(name, spec)
	})
}
