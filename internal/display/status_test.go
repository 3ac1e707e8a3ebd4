package display

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/agent"
	"bootagent/internal/bootstrap"
)

var bootTime = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func statusOf(state bootstrap.State, steps ...step) agent.Status {
	return agent.Status{Report: bootstrap.Report{State: state, StartedAt: bootTime, Steps: steps}, UpdatedAt: bootTime.Add(4 * time.Second), AgentRunning: true}
}

func printed(t *testing.T, style Style, status agent.Status) string {
	var out strings.Builder
	require.NoError(t, Status(&out, style, status, bootTime.Add(10*time.Second)))
	return out.String()
}

func brokenBoot() agent.Status {
	return statusOf(bootstrap.Broken,
		step{ID: "files.motd", State: bootstrap.Failed, Error: "no room", Optional: true},
		step{ID: "containers.app", State: bootstrap.Blocked, Error: "needs disks.data, which failed", BlockedBy: "disks.data", Needs: []string{"disks.data"}},
		step{ID: "disks.data", State: bootstrap.Failed, Error: "not \x1b[2Jattached", DurationMS: 300_000},
	)
}

func TestAFailureLeadsWithItsCause(t *testing.T) {
	assert.Equal(t, `disks.data failed:
  not [2Jattached

Next: fix that, then run: bootagent apply
      bootagent doctor checks this machine's access, disks and tools.

Blocked by disks.data: containers.app

files.motd failed, but is optional:
  no room

files.motd      failed        0s  optional
disks.data      failed      5m0s
containers.app  blocked           needs disks.data, which failed
`, printed(t, Style{}, brokenBoot()))
}

func TestTheCauseStaysOnTheScreen(t *testing.T) {
	status := brokenBoot()
	for i := range 100 {
		status.Steps = append(status.Steps, step{ID: fmt.Sprint("files.f", i), State: bootstrap.OK})
	}
	text := printed(t, Style{Columns: 80, Rows: 24}, status)
	assert.Less(t, strings.Count(text, "\n"), 24)
	assert.Contains(t, text, "and 100 more steps")
	assert.Contains(t, printed(t, Style{}, status), "files.f99")
}

func TestTheFirstLines(t *testing.T) {
	waiting := statusOf(bootstrap.Booting, step{ID: "disks.data", State: bootstrap.Running, StartedMS: 1000, Waiting: "waiting for the disk"})
	gone := waiting
	gone.AgentRunning = false
	stopped := statusOf(bootstrap.Ready)
	stopped.AgentRunning, stopped.Service = false, &agent.ServiceStatus{}
	died := statusOf(bootstrap.Ready)
	died.Service = &agent.ServiceStatus{Running: true, Probes: []agent.ProbeStatus{{ID: "units.app", Error: "exit 3", DownSince: bootTime}}}
	skipped := statusOf(bootstrap.Broken, step{ID: "disks.d", State: bootstrap.Skipped},
		step{ID: "files.f", State: bootstrap.Blocked, BlockedBy: "disks.d", Error: "needs disks.d, which is skipped"})
	pruning := statusOf(bootstrap.Ready)
	pruning.Pruning = "waiting for running jobs to end"

	for want, status := range map[string]agent.Status{
		"booting for 10s, waiting for disks.data\n  disks.data (9s): waiting for the disk\n":                      waiting,
		"unfinished: the agent is gone, with 0 of 1 step done (last heard of 6s ago)\n  disks.data (3s): waiting": gone,
		"ready, but the service has stopped":                                          stopped,
		"ready\n\nRemoving what the config no longer names: waiting for running jobs": pruning,
		"units.app went down 10s ago:\n  exit 3\n":                                    died,
		"disks.d is skipped, but is needed:\n  files.f needs disks.d":                 skipped,
	} {
		text := printed(t, Style{}, status)
		assert.True(t, strings.HasPrefix(text, want), "%s\ndoes not start with\n%s", text, want)
	}
}

func TestTheTimelineMarksTheCriticalPath(t *testing.T) {
	status := statusOf(bootstrap.Ready,
		step{ID: "disk", State: bootstrap.OK, DurationMS: 1000},
		step{ID: "pull", State: bootstrap.OK, DurationMS: 3000},
		step{ID: "app", State: bootstrap.OK, StartedMS: 3000, DurationMS: 1000, Needs: []string{"disk", "pull"}},
		step{ID: "late", State: bootstrap.OK, StartedMS: 1000, DurationMS: 3000, Optional: true},
		step{ID: "never", State: bootstrap.Skipped},
	)
	var out strings.Builder
	require.NoError(t, Timeline(&out, Style{Columns: 40}, status, bootTime))
	assert.Equal(t, `ready

       0             4s
  disk ----                  1s
* pull ############          3s
  late     ------------      3s
* app              ####      1s

* Critical path: pull > app
Not run: never
`, out.String())
}
