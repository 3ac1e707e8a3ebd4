package bootstrap

import (
	"slices"
	"time"
)

// ReportVersion is the format of a Report as JSON. Fields may be added within a version.
const ReportVersion = 1

// State is where the whole boot stands.
type State string

// The states of a boot.
const (
	Booting  State = "booting"
	Ready    State = "ready"
	Broken   State = "failed"
	Draining State = "draining"
)

// StepState is where one step stands.
type StepState string

// The states of a step.
const (
	Pending StepState = "pending"
	Running StepState = "running"
	OK      StepState = "ok"
	Failed  StepState = "failed"
	Blocked StepState = "blocked"
	Skipped StepState = "skipped"
)

// Report is the state of every step at one moment. All its text has been redacted.
type Report struct {
	Version int   `json:"version"`
	State   State `json:"state"`
	// Converging is set during the first pass over the steps, which may outlast a failure.
	Converging bool      `json:"converging"`
	StartedAt  time.Time `json:"started_at"`
	// ReadyMS is when every required step was first done, from StartedAt.
	ReadyMS *int64 `json:"ready_ms,omitempty"`
	// ReloadError is why the config on disk was refused, while an earlier one stays in force.
	ReloadError string `json:"reload_error,omitempty"`
	// Pruning is what the removal of an earlier config's workloads waits for, while it lasts.
	Pruning string `json:"pruning,omitempty"`
	// Drain is set while the state is Draining.
	Drain *DrainReport `json:"drain,omitempty"`
	Steps []StepReport `json:"steps"`
}

// StepReport is the state of one step. Times count from the Report's StartedAt.
type StepReport struct {
	ID         string    `json:"id"`
	State      StepState `json:"state"`
	Changed    bool      `json:"changed"`
	Attempts   int       `json:"attempts"`
	StartedMS  int64     `json:"started_ms"`
	DurationMS int64     `json:"duration_ms"`
	// Error stays while the service runs a failed step again.
	Error string `json:"error"`

	Optional bool `json:"optional,omitempty"`
	// Constant marks a value that needed no work.
	Constant bool `json:"constant,omitempty"`
	// Needs are the steps that this one waits for.
	Needs []string `json:"needs,omitempty"`
	// Held marks a step that is skipped only until the VM leaves its warm pool.
	Held bool `json:"held,omitempty"`
	// BlockedBy is the step at the root of a block.
	BlockedBy string `json:"blocked_by,omitempty"`
	// Waiting is the reason for a wait, while it lasts.
	Waiting  string    `json:"waiting,omitempty"`
	Progress *Progress `json:"progress,omitempty"`
	Changes  []Change  `json:"changes,omitempty"`
	// Unknown is set only in a plan.
	Unknown *Unknown `json:"unknown,omitempty"`

	// RefreshedAt is the latest success of a step that refreshes.
	RefreshedAt time.Time `json:"refreshed_at,omitzero"`
	// RefreshError is why the step could not be done again. What it did before is still in force.
	RefreshError string `json:"refresh_error,omitempty"`

	// Revision is a fingerprint of the step's part of the config.
	Revision string `json:"revision"`
}

// Progress is how far a transfer has come, in bytes. Total is zero if it is unknown.
type Progress struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
}

// Unknown marks a step that a plan cannot look at before others have made their changes.
// Its own Changes are then a guess, from the machine as it is.
type Unknown struct {
	Until []string `json:"until"`
	// Reason is what the step ran into, if anything.
	Reason string `json:"reason,omitempty"`
}

// Change is something that a step did, or in a plan would do.
type Change struct {
	Summary string `json:"summary"`
	// Diff is filled only in a plan.
	Diff string `json:"diff,omitempty"`
}

// IsDone reports whether the step no longer stands between the VM and readiness.
func (s StepReport) IsDone() bool { return s.State == OK || s.State == Skipped || s.Optional }

// FailsBoot reports whether the step is required and did not succeed at its last full try.
func (s StepReport) FailsBoot() bool { return !s.IsDone() && s.Error != "" }

// stateOf keeps a failed boot failed while its steps are tried again, so that health does not flap.
func stateOf(steps []StepReport) State {
	switch {
	case slices.ContainsFunc(steps, StepReport.FailsBoot):
		return Broken
	case slices.ContainsFunc(steps, func(s StepReport) bool { return !s.IsDone() }):
		return Booting
	}
	return Ready
}
