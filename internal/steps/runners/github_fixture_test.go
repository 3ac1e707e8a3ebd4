package runners_test

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bootagent/internal/bootstrap"
	"bootagent/internal/bootstrap/steptest"
	"bootagent/internal/health"
	"bootagent/internal/host/systemd"
	"bootagent/internal/steps/runners"
	"bootagent/internal/web"
	"bootagent/test/standin/fault"
	"bootagent/test/standin/github"
)

// hub is one agent with one GitHub runner, and a GitHub of its own.
type hub struct {
	*steptest.Agent
	*github.Server
	t                              *testing.T
	faults                         *fault.Injector
	url, name, directory, instance string
	// entry holds further keys of the entry, each with a comma after it.
	entry string
	// ending is the step as the VM's end sees it.
	ending bootstrap.Applied
}

func newHub(t *testing.T) *hub {
	h := &hub{t: t, Server: github.New(), instance: "i-first"}
	h.faults = fault.New(h.Server)
	listener := httptest.NewServer(h.faults)
	t.Cleanup(listener.Close)
	var err error
	h.directory, err = os.MkdirTemp("/opt", "ci")
	require.NoError(t, err)
	h.url, h.name = listener.URL, filepath.Base(h.directory)
	require.NoError(t, exec.Command("sh", "-ec", `cd "$0"; mkdir bin; cp /usr/local/bin/actions-runner bin/Runner.Listener
		ln bin/Runner.Listener bin/Runner.Worker; chown -R nobody .`, h.directory).Run())
	client, manager := web.New(web.Options{}), systemd.New()
	h.Agent = steptest.New(t, func() []bootstrap.Section {
		return []bootstrap.Section{runners.Section(runners.Machine{
			Systemd: manager, Web: client, Prober: &health.Prober{},
			InstanceID: func(context.Context) (string, error) { return h.instance, nil },
		})}
	})
	t.Cleanup(func() {
		h.systemctl("stop")
		manager.Close()
	})
	return h
}

// own are the keys of a runner that registers itself.
func (h *hub) own(mode string) string {
	return fmt.Sprintf("url: %s/example, access_token: %s, mode: %s", h.url, github.PersonalToken, mode)
}

func (h *hub) handed(registration string) string {
	return fmt.Sprintf("registration: %q", registration)
}

func (h *hub) text(keys string) string {
	return fmt.Sprintf("runners: {%s: {%s github: {directory: %s, user: nobody, %s}}}", h.name, h.entry, h.directory, keys)
}

func (h *hub) converge(keys string) bootstrap.StepReport {
	engine := h.Engine(h.text(keys))
	if engine.Converge(h.t.Context(), bootstrap.Pass{}) == nil {
		_, err := engine.Prune(h.t.Context())
		require.NoError(h.t, err)
	}
	h.ending = engine.Ending(h.t.Context())[0]
	return steptest.ByID(engine.Report())["runners."+h.name]
}

// convergeUntil interrupts a converge once it has come to a point.
func (h *hub) convergeUntil(keys string, hasCome func(bootstrap.StepReport) bool) {
	h.t.Helper()
	engine, ended := h.Engine(h.text(keys)), make(chan error)
	ctx, cancel := context.WithCancel(h.t.Context())
	go func() { ended <- engine.Converge(ctx, bootstrap.Pass{}) }()
	defer func() {
		cancel()
		require.Error(h.t, <-ended)
		h.ending = engine.Ending(h.t.Context())[0]
	}()
	h.eventually(func() bool { return hasCome(steptest.ByID(engine.Report())["runners."+h.name]) })
}

func (h *hub) mustConverge(keys string) bootstrap.StepReport {
	h.t.Helper()
	step := h.converge(keys)
	require.Empty(h.t, step.Error)
	return step
}

func (h *hub) runner() runner { return h.ending.Step.(runner) }

func (h *hub) drain() error { return h.runner().Drain(h.t.Context(), h.ending.Task) }

func (h *hub) end() {
	require.NoError(h.t, h.drain())
	require.NoError(h.t, h.runner().Stop(h.t.Context(), h.ending.Task))
	require.NoError(h.t, h.runner().Deregister(h.t.Context(), h.ending.Task))
}

func (h *hub) isOver() bool {
	isOver, err := h.ending.Step.(bootstrap.Ephemeral).IsOver(h.t.Context(), h.ending.Task)
	return err == nil && isOver
}

// powerCycle is a reboot in which the agent has no say.
func (h *hub) powerCycle() {
	h.systemctl("stop")
	h.eventually(func() bool { runners := h.Runners(); return len(runners) == 0 || !runners[len(runners)-1].Online })
	h.Reboot()
}

func (h *hub) systemctl(args ...string) string {
	output, _ := exec.Command("systemctl", append(args, "github-runner-"+h.name)...).Output()
	return string(output)
}

func (h *hub) eventually(condition func() bool) {
	h.t.Helper()
	require.Eventually(h.t, condition, time.Minute, 20*time.Millisecond)
}

func (h *hub) await(job int, state string) {
	h.t.Helper()
	h.eventually(func() bool { return h.Job(job).State == state })
}

func (h *hub) runsAJob() {
	h.t.Helper()
	h.await(h.AddJob("true"), github.Success)
}

// startJob runs a job until finish is called, which expects it to succeed.
func (h *hub) startJob() (job int, finish func()) {
	mark := filepath.Join(h.directory, "running")
	job = h.AddJob("touch running; while [ -e running ]; do sleep 0.1; done")
	h.eventually(func() bool { _, err := os.Stat(mark); return err == nil })
	return job, func() {
		require.NoError(h.t, os.Remove(mark))
		h.await(job, github.Success)
	}
}

// only returns the one runner that GitHub must hold.
func (h *hub) only() github.Runner {
	h.t.Helper()
	require.Len(h.t, h.Runners(), 1)
	return h.Runners()[0]
}
