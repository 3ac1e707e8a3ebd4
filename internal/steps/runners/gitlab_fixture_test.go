package runners_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/require"

	"bootagent/internal/bootstrap"
	"bootagent/internal/bootstrap/steptest"
	"bootagent/internal/cloud"
	"bootagent/internal/health"
	"bootagent/internal/host/systemd"
	"bootagent/internal/source"
	"bootagent/internal/steps/runners"
	"bootagent/internal/web"
	"bootagent/test/standin/fault"
	"bootagent/test/standin/gitlab"
)

// runner is a step of either kind, as the VM's end sees it.
type runner interface {
	bootstrap.Worker
	bootstrap.Registered
}

// server is a stand-in GitLab.
type server struct {
	*gitlab.Server
	faults *fault.Injector
	url    string
}

func newServer(t *testing.T) server {
	s := server{Server: gitlab.New()}
	s.faults = fault.New(s.Server)
	listener := httptest.NewServer(s.faults)
	t.Cleanup(listener.Close)
	s.url = listener.URL
	return s
}

// vm is one agent. Each has its own config.toml, and so its own unit on the host that they share.
type vm struct {
	*steptest.Agent
	t          *testing.T
	gitlab     server
	instance   string
	configPath string
	// applied is the step runners.ci as it last succeeded.
	applied bootstrap.Applied
}

func newVM(t *testing.T, gitlab server) *vm {
	v := &vm{t: t, gitlab: gitlab, configPath: filepath.Join(t.TempDir(), "config.toml")}
	v.instance = "i-" + v.configPath
	client, manager := web.New(web.Options{}), systemd.New()
	v.Agent = steptest.New(t, func() []bootstrap.Section {
		return []bootstrap.Section{runners.Section(runners.Machine{
			Systemd: manager, Web: client, Prober: &health.Prober{}, Sources: source.NewReader(cloud.New(cloud.None, client), client),
			InstanceID: func(context.Context) (string, error) { return v.instance, nil },
		})}
	})
	t.Cleanup(func() {
		if v.applied.Step != nil {
			require.NoError(t, v.runner().Stop(context.Background(), v.applied.Task))
		}
		manager.Close()
	})
	return v
}

// entry is a runner with these keys under gitlab.
func (v *vm) entry(name, keys string) string {
	return fmt.Sprintf("  %s: {timeout: 1m, gitlab: {url: %q, config_path: %q, config: {executor: shell}, %s}}\n", name, v.gitlab.url, v.configPath, keys)
}

// converge applies the runner ci with these keys, and any further entries.
func (v *vm) converge(keys string, entries ...string) map[string]bootstrap.StepReport {
	text := "runners:\n" + v.entry("ci", keys)
	for _, entry := range entries {
		text += entry
	}
	engine := v.Engine(text)
	if engine.Converge(v.t.Context(), bootstrap.Pass{}) == nil {
		_, err := engine.Prune(v.t.Context())
		require.NoError(v.t, err)
	}
	for _, applied := range engine.Applied() {
		if applied.Task.ID == "runners.ci" {
			v.applied = applied
		}
	}
	return steptest.ByID(engine.Report())
}

func (v *vm) mustConverge(keys string, entries ...string) bootstrap.StepReport {
	v.t.Helper()
	steps := v.converge(keys, entries...)
	for _, step := range steps {
		require.Empty(v.t, step.Error)
	}
	return steps["runners.ci"]
}

func (v *vm) runner() runner { return v.applied.Step.(runner) }

func (v *vm) drain() { require.NoError(v.t, v.runner().Drain(v.t.Context(), v.applied.Task)) }

func (v *vm) reboot() {
	v.drain()
	v.Reboot()
}

func (v *vm) end() {
	v.drain()
	require.NoError(v.t, v.runner().Stop(v.t.Context(), v.applied.Task))
	require.NoError(v.t, v.runner().Deregister(v.t.Context(), v.applied.Task))
}

// config reads config.toml.
func (v *vm) config() (file struct {
	Concurrent int
	Runners    []struct{ Name, Token string }
}) {
	content, err := os.ReadFile(v.configPath)
	require.NoError(v.t, err)
	require.NoError(v.t, toml.Unmarshal(content, &file))
	return file
}

func (v *vm) await(job int, state string) {
	v.t.Helper()
	v.eventually(func() bool { return v.gitlab.Job(job).State == state })
}

func (v *vm) eventually(condition func() bool) {
	v.t.Helper()
	require.Eventually(v.t, condition, time.Minute, 10*time.Millisecond)
}

func (v *vm) runsAJob() {
	v.t.Helper()
	v.await(v.gitlab.AddJob(0), gitlab.Success)
}

// systemctl runs a command on this VM's unit.
func (v *vm) systemctl(args ...string) string {
	unit := fmt.Sprintf("gitlab-runner-%.4x.service", sha256.Sum256([]byte(v.configPath)))
	output, _ := exec.Command("systemctl", append(args, "--full", unit)...).Output() // status exits 3 for a unit that stops.
	return string(output)
}
