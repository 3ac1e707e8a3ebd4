package runners_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/bootstrap"
	"bootagent/test/standin/fault"
	"bootagent/test/standin/github"
)

// drainsAfter checks that a drain which runs out of time leaves the job, and that the next one ends with it.
func (h *hub) drainsAfter(finish func()) {
	brief, cancel := context.WithTimeout(h.t.Context(), 2*time.Second)
	defer cancel()
	require.ErrorIs(h.t, h.runner().Drain(brief, h.ending.Task), context.DeadlineExceeded)
	drained := make(chan error, 1)
	go func() { drained <- h.drain() }()
	finish()
	require.NoError(h.t, <-drained)
	assert.NotEqual(h.t, "active\n", h.systemctl("is-active"))
}

func githubDrain(t *testing.T, h *hub, keys string) {
	h.mustConverge(keys)
	var log strings.Builder
	h.ending.Task.Log = slog.New(slog.NewTextHandler(&log, nil))
	require.NoError(t, h.drain())
	assert.Contains(t, log.String(), "drain github-runner-")
	assert.NotContains(t, log.String(), "a running job", "it is idle")
	assert.Empty(t, h.Runners())
	assert.False(t, h.isOver())

	h.mustConverge(keys)
	_, finish := h.startJob()
	h.drainsAfter(finish)
	assert.Empty(t, h.Runners())
	assert.Positive(t, h.RefusedDeletes())
	assert.Less(t, h.RefusedDeletes(), 5, "it does not ask all the while that the job runs")
	h.end()
	assert.Equal(t, !strings.Contains(keys, "persistent"), h.isOver())
}

func githubDrainInOutage(t *testing.T, h *hub) {
	h.mustConverge(h.own("persistent"))
	h.faults.Always(fault.PathContains("/api/"), fault.Status(503))
	assert.False(t, h.mustConverge(h.own("persistent")).Changed)
	_, finish := h.startJob()
	h.drainsAfter(finish)
	require.Error(t, h.runner().Deregister(t.Context(), h.ending.Task))
	h.faults.Clear()
	h.end()
	assert.Empty(t, h.Runners())
}

func githubJobCutShort(t *testing.T, h *hub) {
	keys := h.handed(h.JITConfig(h.url, "orgs/example", "one"))
	h.mustConverge(keys)
	job, _ := h.startJob()
	require.NoError(t, h.runner().Stop(t.Context(), h.ending.Task))
	assert.Equal(t, github.Canceled, h.Job(job).State)
	h.Reboot()
	assert.Contains(t, h.converge(keys).Error, "was for one job, which has run")

	// Here the agent never saw the job.
	keys = h.handed(h.JITConfig(h.url, "orgs/example", "two"))
	h.mustConverge(keys)
	h.AddJob("sleep 600")
	h.eventually(func() bool { return h.only().Busy })
	h.powerCycle()
	assert.Contains(t, h.converge(keys).Error, "its config is spent")
}

func githubOneJob(t *testing.T, h *hub) {
	for boot, mode := range []string{"jit", "jit", "ephemeral", "ephemeral"} {
		if boot%2 == 0 {
			job := h.AddJob("true") // It is over before the step is.
			h.mustConverge(h.own(mode))
			h.await(job, github.Success)
		} else {
			h.mustConverge(h.own(mode))
			_, finish := h.startJob()
			h.mustConverge(h.own(mode) + ", labels: [changed]")
			assert.False(t, h.isOver())
			finish()
		}
		h.eventually(h.isOver)
		assert.False(t, h.mustConverge(h.own(mode)).Changed)
		assert.Equal(t, boot+1, h.Created())
		h.powerCycle()
	}
}

func githubChanges(t *testing.T, h *hub) {
	h.mustConverge(h.own("persistent"))
	assert.Contains(t, h.converge("url: "+h.url+"/other, access_token: wrong").Error, "Bad credentials")
	require.True(t, h.only().Online)

	for _, change := range []struct{ entry, keys string }{{"environment: {A: b},", ""}, {"environment: {A: b},", ", labels: [new]"}} {
		_, finish := h.startJob()
		h.entry = change.entry
		h.convergeUntil(h.own("persistent")+change.keys, func(step bootstrap.StepReport) bool { return strings.Contains(step.Waiting, "a running job to end") })
		finish()
		h.mustConverge(h.own("persistent") + change.keys)
		h.await(h.AddJob(`test "$A" = b`), github.Success)
	}
	assert.Equal(t, []string{"new"}, h.only().Labels)
	assert.Equal(t, 2, h.Created())
}

func githubExitCodes(t *testing.T, h *hub) {
	for code, advice := range map[int]string{1: "gave up", 5: "another machine is connected", 7: "install a newer one"} {
		h.RefuseListeners(code)
		assert.Contains(t, h.converge(h.own("jit")).Error, advice)
		assert.False(t, h.isOver())
	}
	h.RefuseListeners(0)
	h.mustConverge(h.own("jit"))
	h.ExitListeners(2)
	h.eventually(func() bool { return h.systemctl("show", "--property=NRestarts") == "NRestarts=1\n" && h.only().Online })
	assert.False(t, h.isOver())
	h.ExitListeners(7)
	h.eventually(h.isOver)
	assert.Equal(t, 1, h.Created())
}
