package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
)

// ErrNoStatus reports that no agent has run since the boot.
var ErrNoStatus = errors.New("bootagent has not run since this machine booted; start it with bootagent apply, or see journalctl -u bootagent")

// Status is the latest report, and the process that wrote it.
type Status struct {
	bootstrap.Report
	PID int `json:"pid"`
}

// IsAgentRunning reports whether the status can still change without a new command.
func (s Status) IsAgentRunning() bool {
	return s.PID > 0 && !errors.Is(syscall.Kill(s.PID, 0), syscall.ESRCH)
}

// ReadStatus reads the status from a run directory.
func ReadStatus(runDir string) (status Status, err error) {
	content, err := os.ReadFile(statusPath(runDir))
	if errors.Is(err, fs.ErrNotExist) {
		return status, ErrNoStatus
	} else if err != nil {
		return status, err
	}
	if err := json.Unmarshal(content, &status); err != nil {
		return Status{}, fmt.Errorf("%s is damaged (%w); the next bootagent apply writes it again", statusPath(runDir), err)
	}
	return status, nil
}

func statusPath(runDir string) string { return filepath.Join(runDir, "status.json") }

// writeStatus only warns on failure: a boot must not fail for want of its report.
func (a *Agent) writeStatus(report bootstrap.Report) {
	content, err := json.Marshal(Status{Report: report, PID: os.Getpid()})
	if err == nil {
		err = atomicfile.Write(statusPath(a.Run.Dir()), content, atomicfile.Attributes{Mode: 0o644})
	}
	if err != nil {
		a.Log.Warn("could not write the status: " + err.Error())
	}
}

// statusInterval bounds the cost of the status file, however many steps there are.
const statusInterval = 50 * time.Millisecond

// publishStatus keeps the status file up to date until stop is called, which writes it once more.
func (a *Agent) publishStatus(engine *bootstrap.Engine) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			changed := engine.Changed()
			a.writeStatus(engine.Report())
			select {
			case <-stopping:
				return
			case <-time.After(statusInterval):
			}
			select {
			case <-stopping:
				return
			case <-changed:
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
		a.writeStatus(engine.Report())
	}
}

// configReport stands in for the steps while there is no config to take them from.
func configReport(state bootstrap.State, step bootstrap.StepReport) bootstrap.Report {
	step.ID, step.Attempts = "config", 1
	return bootstrap.Report{Version: bootstrap.ReportVersion, State: state, Converging: state == bootstrap.Booting,
		StartedAt: time.Now(), Steps: []bootstrap.StepReport{step}}
}
