package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"bootagent/internal/bootstrap"
)

// ErrNoStatus reports that no agent has run since the boot.
var ErrNoStatus = errors.New("bootagent has not run since this machine booted; start it with bootagent apply, or see journalctl -u bootagent")

// Status is the latest report, and the process that wrote it.
type Status struct {
	bootstrap.Report
	Process
	UpdatedAt time.Time `json:"updated_at"`

	// These are found out when the status is read.
	AgentRunning bool           `json:"agent_running"`
	Service      *ServiceStatus `json:"service,omitempty"`
	// Previous marks the report of the boot before this one.
	Previous bool `json:"previous,omitempty"`
}

// IsAgentRunning reports whether the status can still change without a new command.
func (s Status) IsAgentRunning() bool { return s.isRunning() || s.predatesService() }

// predatesService reports that the service started after the status was written, and is about to take it over.
func (s Status) predatesService() bool {
	return s.IsWatched() && !s.IsOfService() && s.Service.StartedAt.After(s.UpdatedAt)
}

// IsWatched reports whether the service is running.
func (s Status) IsWatched() bool { return s.Service != nil && s.Service.Running }

// IsOfService reports whether the service wrote the status, and not an apply.
func (s Status) IsOfService() bool { return s.Service != nil && s.Service.Process == s.Process }

// IsAbandoned reports a boot that is not done, and that nothing works on.
func (s Status) IsAbandoned() bool { return s.State == bootstrap.Booting && !s.AgentRunning }

// FailingProbes lists what the service last found to be down.
func (s Status) FailingProbes() []ProbeStatus {
	if s.Service == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.Service.Probes), func(p ProbeStatus) bool { return p.Passed })
}

// NeedsHelp reports whether the boot has failed or was left unfinished, or a probe fails.
func (s Status) NeedsHelp() bool {
	return s.State == bootstrap.Broken || s.IsAbandoned() || s.State == bootstrap.Ready && len(s.FailingProbes()) > 0
}

// ReadStatus reads the status from a run directory.
func ReadStatus(runDir string) (status Status, err error) {
	service := readService(runDir) // First: a service that has ended by now has had its last word.
	content, err := os.ReadFile(statusPath(runDir))
	if errors.Is(err, fs.ErrNotExist) {
		return status, ErrNoStatus
	} else if err != nil {
		return status, withRootHint(err)
	}
	if err := json.Unmarshal(content, &status); err != nil {
		return Status{}, fmt.Errorf("%s is damaged (%w); the next bootagent apply writes it again", statusPath(runDir), err)
	}
	status.Service = service
	status.AgentRunning = status.IsAgentRunning()
	return status, nil
}

func statusPath(runDir string) string { return filepath.Join(runDir, "status.json") }

// configReport stands in for the steps while there is no config to take them from.
func configReport(state bootstrap.State, step bootstrap.StepReport) bootstrap.Report {
	step.ID, step.Attempts = "config", 1
	return bootstrap.Report{Version: bootstrap.ReportVersion, State: state, Converging: state == bootstrap.Booting,
		StartedAt: time.Now(), Steps: []bootstrap.StepReport{step}}
}
