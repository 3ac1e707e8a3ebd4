package runners_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/bootstrap"
	"bootagent/test/standin/fault"
	"bootagent/test/standin/github"
)

func githubOneRunner(t *testing.T, h *hub, keys string) {
	refused := h.converge(keys + ", group: absent")
	assert.Contains(t, refused.Error, "in GitHub, or leave")
	assert.Equal(t, 1, refused.Attempts)

	keys += ", labels: [gpu], group: " + github.Group
	planned := h.Plan(h.text(keys))["runners."+h.name]
	assert.True(t, planned.Changed)
	assert.NotContains(t, fmt.Sprint(planned.Changes), "delete", "the refused runner was never made")
	require.Zero(t, h.Created())
	h.mustConverge(keys)
	assert.True(t, h.only().Online, "ready means connected")
	assert.Equal(t, "i-first-"+h.name, h.only().Name)
	assert.Equal(t, github.GroupID, h.only().GroupID)
	assert.Contains(t, h.only().Labels, "gpu")
	assert.Equal(t, !strings.Contains(keys, "persistent"), h.only().Ephemeral)
	assert.Equal(t, !strings.Contains(keys, "jit"), h.only().DisableUpdate)
	assert.False(t, h.mustConverge(keys).Changed)
	assert.False(t, h.mustConverge(keys).Changed)

	h.powerCycle()
	h.faults.Times(1, fault.PathContains("/runners/"), fault.Status(503))
	h.mustConverge(keys)
	assert.Equal(t, 1, h.Created())
	arguments, err := os.ReadFile(h.directory + "/arguments.log")
	require.NoError(t, err)
	assert.Regexp(t, `^(\[(configure( --[a-z]+)+|run --startuptype service)\]\n)+$`, string(arguments))

	h.powerCycle()
	h.Remove(h.only().ID)
	h.mustConverge(keys)
	h.runsAJob()
	assert.Equal(t, 2, h.Created())
}

func githubLostAnswers(t *testing.T, h *hub, keys string) {
	for _, path := range []string{"/generate-jitconfig", "/_listener/register"} {
		h.faults.Times(2, fault.PathContains(path), fault.LoseAnswer())
	}
	h.mustConverge(keys)
	assert.Equal(t, int64(3), h.only().ID)
	h.end()

	// The VM ends before it has ever had an answer.
	withhold := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		fault.Stall()(w, r, next)
	}
	for _, path := range []string{"/generate-jitconfig", "/_listener/register"} {
		h.faults.Always(fault.PathContains(path), withhold)
	}
	h.convergeUntil(keys, func(bootstrap.StepReport) bool { return h.Created() == 4 })
	require.Equal(t, int64(4), h.only().ID)
	h.end()
	assert.Empty(t, h.Runners())
}

func githubCrashAfterRegistering(t *testing.T, h *hub) {
	keys := h.handed(fmt.Sprintf("--url %s/example --token %s --name fixed", h.url, h.RegistrationToken("orgs/example")))
	h.mustConverge(keys)
	h.powerCycle()
	var record map[string]any
	_, err := h.Env.State.Load("github-runner", h.name, &record)
	require.NoError(t, err)
	delete(record, "id")
	require.NoError(t, h.Env.State.Save("github-runner", h.name, record))
	h.mustConverge(keys)
	assert.True(t, h.only().Online)
	assert.Equal(t, 1, h.Created())
}

func githubClone(t *testing.T, h *hub, keys string) {
	h.mustConverge(keys)
	h.powerCycle()
	h.instance = "i-second"
	h.ending = h.Engine(h.text(keys)).Ending(t.Context())[0]
	h.end()
	require.Len(t, h.Runners(), 1, "the clone ended before it converged")
	h.mustConverge(keys)
	require.Len(t, h.Runners(), 2)
	assert.False(t, h.Runners()[0].Online)
	h.end()
	assert.Equal(t, "i-first-"+h.name, h.only().Name)
}

func githubNameInUse(t *testing.T, h *hub) {
	other := newHub(t)
	other.mustConverge(other.handed(h.JITConfig(h.url, "orgs/example", "fixed")))
	for _, mode := range []string{"jit", "persistent"} {
		h.convergeUntil(h.own(mode)+", name: fixed", func(step bootstrap.StepReport) bool {
			return strings.Contains(step.Waiting, "give each VM its own name")
		})
		h.end()
		assert.True(t, h.only().Online)
	}
}

func githubRenameAndPrune(t *testing.T, h *hub) {
	h.mustConverge(h.own("persistent"))
	h.name += "b"
	h.mustConverge(h.own("persistent"))
	assert.Equal(t, "i-first-"+h.name, h.only().Name)
	h.runsAJob()

	engine := h.Engine("runners: {}")
	require.NoError(t, engine.Converge(t.Context(), bootstrap.Pass{}))
	_, err := engine.Prune(t.Context())
	require.NoError(t, err)
	h.eventually(func() bool { return !h.only().Online })
	assert.NoFileExists(t, "/etc/systemd/system/github-runner-"+h.name+".service")
}

func githubUser(t *testing.T, h *hub) {
	as := func(user string) string {
		text := strings.Replace(h.text(h.own("persistent")), "user: nobody", "user: "+user, 1)
		return h.Apply(text)["runners."+h.name].Error
	}
	require.NoError(t, exec.Command("useradd", "--non-unique", "--uid", "0", "toor").Run())
	assert.Contains(t, as("toor"), "set user: root")
	assert.Contains(t, as("daemon"), "which daemon does not own")
	assert.Zero(t, h.Created())
	for _, user := range []string{"nobody", "root"} {
		require.Empty(t, as(user))
		job := h.AddJob("id -nu")
		h.await(job, github.Success)
		assert.Equal(t, user+"\n", h.Job(job).Output)
	}
}

func githubHandedConfig(t *testing.T, h *hub) {
	keys := h.handed(h.JITConfig(h.url, "orgs/example", "one"))
	h.mustConverge(keys)
	h.end()
	assert.False(t, h.isOver(), "a drain is not the end of its job")
	h.Reboot()
	h.mustConverge(keys)
	h.runsAJob()
	h.eventually(h.isOver)
	assert.False(t, h.mustConverge(keys).Changed)
	h.systemctl("start")
	assert.NoFileExists(t, filepath.Join(h.directory, ".runner"), "the spent config was started")

	h.powerCycle()
	step := h.converge(keys)
	assert.Contains(t, step.Error, "was for one job, which has run")
	assert.Equal(t, 1, step.Attempts)

	keys = h.handed(h.JITConfig(h.url, "orgs/example", "two"))
	h.mustConverge(keys)
	h.powerCycle()
	h.instance = "i-second"
	assert.Contains(t, h.converge(keys).Error, "config of i-first")
}

func githubHandedFlags(t *testing.T, h *hub) {
	flags := func() string {
		return h.handed(fmt.Sprintf("--url %s/example --token %s --labels a,b --runnergroup '%s'", h.url, h.RegistrationToken("orgs/example"), github.Group))
	}
	keys := flags()
	h.ExpireTokens()
	assert.Contains(t, h.converge(keys).Error, "a registration token lasts an hour")
	h.mustConverge(flags())
	assert.Equal(t, []string{"a", "b"}, h.only().Labels)
	assert.Equal(t, github.GroupID, h.only().GroupID)
	keys = flags()
	assert.False(t, h.mustConverge(keys).Changed, "a renewed token makes no new runner")
	h.ExpireTokens()
	h.powerCycle()
	h.mustConverge(keys)

	_, finish := h.startJob()
	h.drainsAfter(finish)
	h.eventually(func() bool { return !h.only().Online })
}
