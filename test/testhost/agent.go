package testhost

import (
	"encoding/json"
	"fmt"
)

// Where bootagent lives on a host.
const (
	AgentPath  = "/usr/local/bin/bootagent"
	ConfigPath = "/etc/bootagent/config.yaml"
	StateDir   = "/var/lib/bootagent"
	// HealthURL is the health port of a config that listens on ":9180".
	HealthURL = "http://127.0.0.1:9180"
)

// Configure writes bootagent's config, and installs bootagent if the host lacks it.
func (h *Host) Configure(config string) {
	h.t.Helper()
	if !h.Exists(h.programPath("bootagent")) {
		h.InstallProgram("bootagent")
	}
	h.Deliver(ConfigPath, config, 0o600)
}

// Apply runs `bootagent apply`, whatever its exit code.
func (h *Host) Apply(args ...string) Result {
	h.t.Helper()
	return h.Run(append([]string{"bootagent", "apply"}, args...)...)
}

// MustApply runs `bootagent apply`, which must succeed, and returns the status after it.
func (h *Host) MustApply(args ...string) Status {
	h.t.Helper()
	h.must(h.Apply(args...))
	return h.Status()
}

// StartService runs `bootagent install`, which starts `bootagent run` now and
// at every boot. It does not wait: see WaitState.
func (h *Host) StartService(args ...string) {
	h.t.Helper()
	if h.cos {
		h.runAtEveryBoot(append([]string{h.programPath("bootagent"), "install"}, args...))
	}
	h.MustRun(append([]string{"bootagent", "install"}, args...)...)
}

// Status is what `bootagent status --json` prints. It is declared apart from
// the product's own type, so that a renamed field breaks a test.
type Status struct {
	State string `json:"state"`
	Steps []Step `json:"steps"`
}

// A Step is one step of a Status.
type Step struct {
	ID         string `json:"id"`
	State      string `json:"state"`
	Changed    bool   `json:"changed"`
	Attempts   int    `json:"attempts"`
	StartedMS  int64  `json:"started_ms"`
	DurationMS int64  `json:"duration_ms"`
	Error      string `json:"error"`
}

// Step returns the step with this id, or one whose State is "absent".
func (s Status) Step(id string) Step {
	for _, step := range s.Steps {
		if step.ID == id {
			return step
		}
	}
	return Step{ID: id, State: "absent"}
}

// Changed lists the ids of the steps that changed something.
func (s Status) Changed() (ids []string) {
	for _, step := range s.Steps {
		if step.Changed {
			ids = append(ids, step.ID)
		}
	}
	return ids
}

// Status reads bootagent's status, which must exist.
func (h *Host) Status() Status {
	h.t.Helper()
	status, err := h.readStatus()
	h.check(err)
	return status
}

// WaitState waits until bootagent's state is the given one, such as "ready".
func (h *Host) WaitState(state string) Status {
	h.t.Helper()
	return h.WaitStatus("bootagent to be "+state, func(s Status) bool { return s.State == state })
}

// WaitStatus waits until bootagent has a status that meets the condition.
func (h *Host) WaitStatus(what string, condition func(Status) bool) (status Status) {
	h.t.Helper()
	h.Eventually(what, func() bool {
		var err error
		status, err = h.readStatus()
		return err == nil && condition(status)
	})
	return status
}

func (h *Host) readStatus() (status Status, _ error) {
	h.t.Helper()
	result := h.Run("bootagent", "status", "--json")
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil {
		return status, fmt.Errorf("reading the status: %w\n%s", err, result)
	}
	return status, nil
}
