package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"bootagent/internal/bootstrap"
	"bootagent/internal/state"
)

// The records of boots. The latest is written as the boot goes, since it may end with a power cut.
const (
	bootsKind    = "boots"
	latestBoot   = "latest"
	previousBoot = "previous"
)

// history is what this process has done to the records of boots.
type history struct {
	begun sync.Once
	mu    sync.Mutex
	// gist is what the latest record says, without the times, so that a refresh does not touch the disk.
	gist string
}

// ReadPreviousStatus reads the last report of the boot before this one.
func ReadPreviousStatus(store *state.Store, runDir string) (status Status, err error) {
	name := previousBoot
	if isFreshBoot(runDir) {
		name = latestBoot
	}
	found, err := store.Load(bootsKind, name, &status)
	if err != nil {
		return Status{}, withRootHint(err)
	} else if !found {
		return Status{}, errors.New("there is no report of an earlier boot: this is the first in which bootagent runs")
	}
	status.Previous, status.AgentRunning = true, false
	return status, nil
}

func isFreshBoot(runDir string) bool {
	_, err := os.Stat(statusPath(runDir))
	return errors.Is(err, fs.ErrNotExist)
}

// beginBoot makes the latest record the previous one, if no agent has run in this boot.
func (a *Agent) beginBoot() {
	if !isFreshBoot(a.Run.Dir()) {
		return
	}
	var status Status
	found, err := a.State.Load(bootsKind, latestBoot, &status)
	if found {
		err = a.State.Save(bootsKind, previousBoot, status)
	}
	if err != nil {
		a.Log.Warn("could not keep the previous boot's report: " + err.Error())
	}
}

// saveHistory must follow a showStatus.
func (a *Agent) saveHistory(report bootstrap.Report) {
	a.history.mu.Lock()
	defer a.history.mu.Unlock()
	if gist := gistOf(report); gist != a.history.gist {
		a.history.gist = gist
		if err := a.State.Save(bootsKind, latestBoot, statusOf(report)); err != nil {
			a.Log.Warn("could not keep the report for the next boot: " + err.Error())
		}
	}
}

func gistOf(report bootstrap.Report) string {
	var gist strings.Builder
	fmt.Fprintln(&gist, report.State, report.Converging, report.ReloadError, report.Drain)
	for _, step := range report.Steps {
		fmt.Fprintln(&gist, step.ID, step.State, step.Error, step.Waiting, step.RefreshError != "")
	}
	return gist.String()
}
