// Package runners is the runners section: CI runners, registered once and run as systemd units.
package runners

import (
	"context"
	"errors"
	"slices"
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

// Runner is the step of any kind of runner. At the VM's end, call its other methods in their order.
// Each makes one attempt and may be repeated, and a Converge afterwards brings the runner back.
type Runner interface {
	bootstrap.Step
	// Drain takes no new job, and returns when the running ones have ended, or with ctx's error.
	Drain(context.Context, *bootstrap.Task) error
	// Stop aborts the jobs that are left, and kills the runner if ctx ends first.
	Stop(context.Context, *bootstrap.Task) error
	// Deregister deletes a runner that this VM alone owns, and takes this VM off any other.
	Deregister(context.Context, *bootstrap.Task) error
}

// Section returns the runners section.
func Section(machine Machine) bootstrap.Section {
	gitlab := &gitlabHost{Machine: machine}
	// An entry that has changed its kind is one that the old kind must prune.
	var isGitHub sync.Map
	prune := func(ctx context.Context, task *bootstrap.Task, keep []string) error {
		keptBy := func(forGitHub bool) []string {
			return slices.DeleteFunc(slices.Clone(keep), func(name string) bool {
				kind, isKnown := isGitHub.Load(name)
				return isKnown && kind != forGitHub
			})
		}
		return errors.Join(gitlab.prune(ctx, task, keptBy(false)), machine.pruneGitHub(ctx, task, keptBy(true)))
	}
	return bootstrap.Define(bootstrap.Section{
		Name:      "runners",
		Doc:       "CI runners, registered once and run as systemd units.",
		Prune:     prune,
		Leftovers: gitlab.leftovers,
		Clean:     func(ctx context.Context, task *bootstrap.Task) error { return prune(ctx, task, nil) },
	}, func(name string, spec Spec) bootstrap.Step {
		if isGitHub.Store(name, spec.GitHub != nil); spec.GitHub != nil {
			return &githubRunner{Machine: machine, name: name, entry: spec, spec: *spec.GitHub}
		}
		var runner Runner = gitlab.runner(name, spec)
		return runner
	})
}
