package runners

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"bootagent/internal/bootstrap"
	"bootagent/internal/forge/github"
	"bootagent/internal/host/atomicfile"
)

// githubKind names a githubRecord in the state directory, and a githubBoot in the run directory.
const githubKind = "github-runner"

// githubRecord is a registration. Jobs can write to the listener's own files, so what to delete is never read from those.
type githubRecord struct {
	Instance  string `json:"instance"`
	Directory string `json:"directory"`
	// URL is empty if the registration was handed over.
	URL string `json:"url,omitzero"`
	// Name is saved before the runner is asked for, and ID when it is known.
	Name string `json:"name,omitzero"`
	ID   int64  `json:"id,omitzero"`
	// Options is a keyed hash of what the runner was made with, and Handed one of the whole handed-over text.
	Options string `json:"options,omitzero"`
	Handed  string `json:"handed,omitzero"`
	// JITConfig is kept only if this VM asked for it, since GitHub shows it once.
	JITConfig string `json:"jit_config,omitzero"`
	OneJob    bool   `json:"one_job,omitzero"`
	// Spent means that the one job was seen to begin.
	Spent bool `json:"spent,omitzero"`
	// Tagged is the tag that the instance was given, as KEY=ID.
	Tagged string `json:"tagged,omitzero"`
}

// githubBoot is how far a registration has come in this boot.
type githubBoot struct {
	Started bool `json:"started,omitzero"`
	// Connected lasts until the agent itself stops the listener.
	Connected bool `json:"connected,omitzero"`
}

// listener is one GitHub runner as this VM holds it, whatever the config now says.
type listener struct {
	Machine
	task       *bootstrap.Task
	name, unit string
	record     githubRecord
	boot       githubBoot
}

func (m Machine) loadListener(task *bootstrap.Task, name string) (*listener, error) {
	l := &listener{Machine: m, task: task, name: name, unit: githubUnit(name)}
	_, err := task.State.Load(githubKind, name, &l.record)
	if err == nil {
		_, err = task.Run.Load(githubKind, name, &l.boot)
	}
	return l, err
}

func githubUnit(name string) string { return "github-runner-" + name + ".service" }

func listenerIn(directory string) string { return filepath.Join(directory, "bin", "Runner.Listener") }

func settingsIn(directory string) string { return filepath.Join(directory, github.SettingsFile) }

func (l *listener) save() error {
	if l.task.DryRun {
		return nil
	}
	return l.task.State.Save(githubKind, l.name, l.record)
}

func (l *listener) setBoot(boot githubBoot) error {
	if l.task.DryRun || boot == l.boot {
		return nil
	}
	l.boot = boot
	return l.task.Run.Save(githubKind, l.name, boot)
}

func (l *listener) isConfigured() bool {
	_, err := os.Lstat(settingsIn(l.record.Directory))
	return !errors.Is(err, fs.ErrNotExist)
}

// isSpent reports whether a runner for one job has had it.
func (l *listener) isSpent() bool {
	return l.record.OneJob && (l.record.Spent || l.record.ID != 0 && !l.isConfigured())
}

// registrationFiles are those by which a listener is the runner that it last was.
func registrationFiles(directory string) (paths []string) {
	for _, name := range []string{github.SettingsFile, ".runner_migrated", ".credentials", ".credentials_migrated", ".credentials_rsaparams"} {
		paths = append(paths, filepath.Join(directory, name))
	}
	return paths
}

// markRegistration keeps those files out of an image.
func (l *listener) markRegistration() (err error) {
	for _, path := range registrationFiles(l.record.Directory) {
		err = errors.Join(err, l.task.MarkFile(path, true))
	}
	return err
}

func clearRegistration(task *bootstrap.Task, directory string) error {
	if directory == "" {
		return nil
	}
	for _, path := range registrationFiles(directory) {
		if _, err := os.Lstat(path); err != nil {
			continue
		}
		if err := atomicfile.CheckLinks(directory); err != nil {
			return err
		}
		if err := task.Change("remove "+path, func() error { return os.Remove(path) }); err != nil {
			return err
		}
	}
	return nil
}
