package runners

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"bootagent/internal/bootstrap"
	"bootagent/internal/forge/gitlab"
	"bootagent/internal/managed"
	"bootagent/internal/web"
)

// gitlabHost is what the GitLab runners of a VM share.
type gitlabHost struct {
	Machine
	// editing guards every config.toml and unit, and the records of runners that are not admitted.
	editing sync.Mutex
}

var _ runner = (*gitlabRunner)(nil)

// gitlabRunner is the step of one entry.
type gitlabRunner struct {
	*gitlabHost
	name  string
	entry Spec
	spec  GitLab
}

func (h *gitlabHost) runner(name string, entry Spec) *gitlabRunner {
	spec := *cmp.Or(entry.GitLab, &GitLab{})
	spec.URL = web.URL(strings.TrimRight(string(spec.URL), "/"))
	spec.Token, spec.AccessToken, spec.RegistrationToken = trimmed(spec.Token), trimmed(spec.AccessToken), trimmed(spec.RegistrationToken)
	return &gitlabRunner{gitlabHost: h, name: name, entry: entry, spec: spec}
}

func (h *gitlabHost) api(url string) *gitlab.Client { return gitlab.New(h.Web.HTTP(), url) }

// setting returns a text of the runner's table.
func (r *gitlabRunner) setting(key string) string {
	runner, _ := r.spec.Config.Text().(table)
	text, _ := runner[key].(string)
	return text
}

// runnerName finds the runner's table again after gitlab-runner has rewritten the file.
func (r *gitlabRunner) runnerName() string { return cmp.Or(r.setting("name"), r.name) }

func (r *gitlabRunner) Converge(ctx context.Context, task *bootstrap.Task) error {
	// All that can fail on this VM alone comes before anything is made in GitLab.
	unit, err := r.unit(task)
	if err == nil {
		err = r.checkSiblings(ctx, task, unit)
	}
	if err == nil {
		_, err = r.Systemd.Status(ctx, unit.Name)
	}
	if err != nil {
		return err
	}
	e, err := r.enrol(ctx, task)
	if err != nil {
		return err
	}
	token, err := e.settle(ctx)
	if err != nil {
		return err
	}
	installed, err := e.run(ctx, unit, token)
	if err == nil {
		err = r.deleteRetired(ctx, task, r.name, &e.record)
	}
	if err != nil {
		return err
	}
	return installed.AwaitReady(ctx, r.entry.Spec, r.Prober)
}

// enrol loads what is known of the runner.
func (r *gitlabRunner) enrol(ctx context.Context, task *bootstrap.Task) (*enrolment, error) {
	instance, err := r.InstanceID(ctx)
	if err != nil {
		return nil, err
	}
	r.editing.Lock()
	defer r.editing.Unlock()
	record, found, err := loadGitLabRecord(task, r.name)
	if err != nil {
		return nil, err
	}
	record.ConfigPath, record.Name = cmp.Or(record.ConfigPath, string(r.spec.ConfigPath)), cmp.Or(record.Name, r.runnerName())
	file, err := readConfigFile(record.ConfigPath)
	if err != nil {
		return nil, err
	}
	if record.Instance != instance {
		if found {
			logClone(task, record.Instance)
		}
		record = gitlabRecord{Instance: instance, ConfigPath: record.ConfigPath, Name: record.Name, Globals: record.Globals}
	}
	e := &enrolment{gitlabRunner: r, task: task, api: r.api(string(r.spec.URL)), record: record, inFile: file.credential(record.Name)}
	if e.record.noteRotation(task, file) {
		err = e.save()
	}
	return e, err
}

// run puts the runner into config.toml, and has the process up.
func (e *enrolment) run(ctx context.Context, unit managed.Unit, token credential) (*managed.Installed, error) {
	e.editing.Lock()
	defer e.editing.Unlock()
	if err := e.leaveOldPlace(ctx); err != nil {
		return nil, err
	}
	file, err := e.writeConfig(ctx, token)
	if err == nil {
		err = e.prepareHost()
	}
	if err != nil {
		return nil, err
	}
	listen, _ := file.global["listen_address"].(string)
	unit.ReadAtStart = []string{listen, systemID(e.record.Instance), e.entry.PrivateCAs(e.Web)}
	installed, err := managed.Install(ctx, e.Systemd, e.task, unit)
	if err != nil {
		return nil, err
	}
	return installed, installed.Start(ctx, e.entry.Spec, e.Prober)
}
