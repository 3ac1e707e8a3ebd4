package systemd

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	manager "github.com/coreos/go-systemd/v22/dbus"

	"bootagent/internal/host/proc"
)

// Status is what systemd knows of a unit. The states are in its words, as systemctl shows them.
type Status struct {
	Name string
	// Load is loaded, not-found, masked, bad-setting or error.
	Load string
	// Active is active, reloading, activating, deactivating, inactive or failed.
	Active, Sub string
	// FileState is enabled, disabled, static, masked and so on.
	FileState string
	// Result is success, or why the last run failed.
	Result            string
	Type              string
	MainPID, ExitCode int
	// Job is the id of the unit's queued or running job, or zero.
	Job int
	// Started is when the unit last left the inactive state, as time since boot; zero if it never did.
	Started time.Duration
	// Uptime is how long an active unit has been so, and Restarts counts the automatic ones since its last start.
	Uptime    time.Duration
	Restarts  int
	CanReload bool
	// Files are the unit file and the drop-ins that systemd has read.
	Files []string

	after                         []string
	outdated                      bool
	conditionFailed, assertFailed bool
}

// IsActive reports whether the unit is up.
func (s Status) IsActive() bool { return s.Active == "active" || s.Active == "reloading" }

// IsStopped reports whether nothing of the unit runs.
func (s Status) IsStopped() bool { return s.Active == "inactive" || s.Active == "failed" }

// IsAtRest reports whether the unit is stopped, and no job is about to start it.
func (s Status) IsAtRest() bool { return s.IsStopped() && s.Job == 0 }

// Exists reports whether the unit has a file, or is masked.
func (s Status) Exists() bool { return s.Load != "not-found" }

// IsRestarting reports whether the unit's process has ended, and systemd is about to start it again.
func (s Status) IsRestarting() bool { return strings.HasPrefix(s.Sub, "auto-restart") }

// HasRun reports whether a one-shot service has done its work and gone inactive.
func (s Status) HasRun() bool {
	return s.Type == "oneshot" && s.Active == "inactive" && s.Job == 0 && s.Result == "success" && !s.conditionFailed && !s.assertFailed
}

// String describes the state for an error, as in "app.service is failed (exit-code, status 3)".
func (s Status) String() string {
	switch {
	case !s.Exists():
		return s.Name + " does not exist"
	case s.Load == "masked":
		return s.Name + " is masked"
	case s.Load != "loaded":
		return s.Name + " has a setting that systemd refuses"
	case s.IsStopped() && s.assertFailed:
		return s.Name + " did not start, since one of its assertions does not hold"
	case s.IsStopped() && s.conditionFailed:
		return s.Name + " did not start, since one of its conditions does not hold"
	case s.IsRestarting():
		return fmt.Sprintf("%s has exited (result %s, status %d), and systemd will restart it", s.Name, s.Result, s.ExitCode)
	case s.Result != "" && s.Result != "success":
		return fmt.Sprintf("%s is %s (result %s, status %d)", s.Name, s.Active, s.Result, s.ExitCode)
	}
	return fmt.Sprintf("%s is %s (%s)", s.Name, s.Active, s.Sub)
}

// Status looks at a unit. One that does not exist is no error.
func (c *Client) Status(ctx context.Context, unit string) (Status, error) {
	var all map[string]any
	err := c.call(ctx, "look at "+unit, func(ctx context.Context, conn *manager.Conn) (err error) {
		all, err = conn.GetAllPropertiesContext(ctx, unit)
		return err
	})
	if err != nil {
		return Status{}, err
	}
	failed := func(check string) bool {
		return property[uint64](all, check+"TimestampMonotonic") > 0 && !property[bool](all, check+"Result")
	}
	status := Status{
		Name: unit, Load: property[string](all, "LoadState"), FileState: property[string](all, "UnitFileState"),
		Active: property[string](all, activeState), Sub: property[string](all, "SubState"),
		Result: property[string](all, "Result"), Type: property[string](all, "Type"),
		MainPID: int(property[uint32](all, "MainPID")), ExitCode: int(property[int32](all, "ExecMainStatus")),
		Started:   time.Duration(property[uint64](all, "InactiveExitTimestampMonotonic")) * time.Microsecond,
		CanReload: property[bool](all, "CanReload"),
		Files:     append(property[[]string](all, "DropInPaths"), property[string](all, "FragmentPath")),
		after:     property[[]string](all, "After"), outdated: property[bool](all, "NeedDaemonReload"),

		conditionFailed: failed("Condition"), assertFailed: failed("Assert"),
	}
	status.Restarts = int(property[uint32](all, "NRestarts"))
	status.Uptime = uptimeOf(all)
	if job := property[[]any](all, "Job"); len(job) > 0 {
		id, _ := job[0].(uint32)
		status.Job = int(id)
	}
	return status, nil
}

// property gives the zero value for what this kind of unit, or this systemd, does not have.
func property[T any](all map[string]any, name string) T {
	value, _ := all[name].(T)
	return value
}

// FullName adds .service to a name that has no unit type, as systemctl does.
func FullName(name string) string {
	switch path.Ext(name) {
	case ".service", ".timer", ".socket", ".target", ".mount", ".automount", ".swap", ".path", ".slice", ".scope", ".device":
		return name
	}
	return name + ".service"
}

// Explain describes a unit's state with its last lines from the journal, which are not redacted yet.
func (c *Client) Explain(ctx context.Context, unit string) string {
	// The caller's time has often just run out.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	description := unit
	if status, err := c.Status(ctx, unit); err == nil {
		description = status.String()
	}
	_, _ = proc.Run(ctx, "journalctl", "--sync") // The last words of a program may still be on their way.
	journal, _ := proc.Run(ctx, "journalctl", "--boot", "--quiet", "--no-pager", "--output=cat", "--lines=10", "--unit="+unit)
	if strings.TrimSpace(journal.Stdout) != "" {
		description += "; its journal ends: " + proc.LastLines(journal.Stdout, 10)
	}
	return description
}
