package runners

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/forge/github"
	"bootagent/internal/host/systemd"
	"bootagent/internal/managed"
)

// githubRunner is the step of one entry.
type githubRunner struct {
	Machine
	name  string
	entry Spec
	spec  GitHub
}

func (r *githubRunner) Links(links *bootstrap.Links) {
	directory := string(r.spec.Directory)
	links.Owns(bootstrap.Unit(githubUnit(r.name)))
	links.UsesNetwork()
	links.Follows(bootstrap.Packages)
	links.Follows(bootstrap.Docker)
	links.NeedsOwner(r.spec.User)
	links.Watches(config.Path(systemd.UnitPath(githubUnit(r.name)) + ".d"))
	links.ReadsTree(r.spec.Directory)
	links.Reads(config.Path(r.spec.Work))
	if directory != "" && !strings.Contains(directory, config.Unrendered) {
		links.Owns(bootstrap.Name("the runner's directory " + directory))
		links.Watches(config.Path(listenerIn(directory)))
		links.Watches(config.Path(filepath.Join(directory, ".env")))
	}
	for _, hook := range []managed.Variable{"ACTIONS_RUNNER_HOOK_JOB_STARTED", "ACTIONS_RUNNER_HOOK_JOB_COMPLETED"} {
		if path := r.entry.Environment[hook]; !path.IsSecret() {
			links.Reads(config.Path(path.Reveal()))
		}
	}
	r.entry.WatchLinks(links)
}

func (r *githubRunner) Converge(ctx context.Context, task *bootstrap.Task) error {
	// All that can fail on this VM alone comes before anything is made in GitHub.
	if err := r.checkHost(task); err != nil {
		return err
	}
	l, err := r.loadListener(task, r.name)
	if err != nil {
		return err
	}
	wanted, err := r.wish(ctx, task)
	if err != nil {
		return err
	}
	if isOver, err := l.isOver(ctx); err != nil {
		return err
	} else if isOver && l.record.Handed == wanted.record.Handed && l.record.Instance == wanted.record.Instance {
		task.Log.Info("the runner was for one job and has ended, so it is not started again")
		task.Monitor(bootstrap.Probe{Grace: task.Timeout, Check: func(context.Context) error { return errors.New("the runner was for one job and has ended") }})
		return nil
	}
	if err := r.settle(ctx, l, wanted); err != nil {
		return err
	}
	// Before the start: whoever cleans up after the VM needs the id, and a job may end the VM at any time.
	if err := r.tag(ctx, l); err != nil {
		return err
	}
	return r.run(ctx, l, wanted)
}

func (r *githubRunner) tag(ctx context.Context, l *listener) error {
	id := fmt.Sprint(l.record.ID)
	if r.spec.IDTag == "" || l.record.Tagged == r.spec.IDTag+"="+id {
		return nil
	}
	return l.task.Change("put the runner's id into the instance's tag "+r.spec.IDTag, func() error {
		if err := r.TagInstance(ctx, map[string]string{r.spec.IDTag: id}); err != nil {
			return err
		}
		l.record.Tagged = r.spec.IDTag + "=" + id
		return l.save()
	})
}

// api returns a client for the scope at url. It is nil without credentials for that server.
func (r *githubRunner) api(url string) *github.Client {
	credentials, found := r.spec.credentials()
	scope, err := github.ParseScope(url)
	if own, _ := github.ParseScope(r.spec.URL); !found || err != nil || own.API != scope.API {
		return nil
	}
	return github.New(r.Web.HTTP(), scope, credentials)
}

func (r *githubRunner) IsEphemeral() bool {
	if r.spec.Registration.IsEmpty() {
		return r.spec.Mode != "persistent"
	}
	handed, _ := github.ParseRegistration(r.spec.Registration)
	return handed.IsForOneJob()
}

func (r *githubRunner) IsOver(ctx context.Context, task *bootstrap.Task) (bool, error) {
	l, err := r.loadListener(task, r.name)
	if err != nil {
		return false, err
	}
	return l.isOver(ctx)
}

// isOver is also true of a listener that gave up without its job: it would never get another.
func (l *listener) isOver(ctx context.Context) (bool, error) {
	if hasHadItsTurn := l.boot.Connected || l.boot.Started && l.isSpent(); !l.record.OneJob || !hasHadItsTurn {
		return false, nil
	}
	status, err := l.Systemd.Status(ctx, l.unit)
	return err == nil && status.IsAtRest(), err
}
