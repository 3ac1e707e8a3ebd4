// Package managed converges a systemd unit for the steps that run one: its files, its secrets,
// the gate that keeps it down until the agent is ready for it, and its process.
package managed

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/systemd"
	"bootagent/internal/secrets"
)

// dropInName sorts after the numbered drop-ins of packages and before systemctl edit's override.conf.
const dropInName = "bootagent-units"

// Unit is a unit as a step wants it.
type Unit struct {
	// Name has its suffix.
	Name string
	File systemd.File
	// Foreign is a unit that someone else installed. File becomes a drop-in, if it holds anything.
	Foreign bool
	// TakeOver sets aside a unit file that the agent did not write, where it would otherwise refuse.
	TakeOver bool
	// Timer, if set, runs the service.
	Timer *systemd.File

	// Secrets among the variables, and all credentials, go into the run directory.
	Environment map[Variable]secrets.Value
	Credentials map[string]secrets.Value
	// Mounts must be mounted for the unit to start.
	Mounts []string
	// ReadAtStart is whatever else the process takes up only by a restart.
	ReadAtStart []string
	// Program is the executable. A new one needs a restart, whatever on_change says a reload is.
	Program string
	// Restart replaces a plain restart.
	Restart func(context.Context) error
}

// Variable is the name of an environment variable.
type Variable string

// Validate checks that systemd would pass it on.
func (v Variable) Validate() error { return systemd.CheckVariable(string(v)) }

// KeepTrying spaces a service's restarts so that systemd's start limit, five in ten seconds, never ends them.
func KeepTrying(file *systemd.File) {
	if file.Service.Has("Restart") && !file.Service.Has("RestartSec") {
		file.Service.Add("RestartSec", systemd.Duration(2500*time.Millisecond))
	}
}

// file is one of the files that make up a Unit.
type file struct {
	path    string
	content secrets.Value
	// unit is the unit that systemd reads from this file; it is empty for a file of secrets.
	unit string
}

// entry is the unit that is started: the timer, if there is one.
func (u Unit) entry() string {
	if u.Timer != nil {
		return timerName(u.Name)
	}
	return u.Name
}

func timerName(service string) string { return strings.TrimSuffix(service, ".service") + ".timer" }

func runDir(task *bootstrap.Task, unit string) string {
	return filepath.Join(task.Run.Dir(), "units", unit)
}

// gatePath exists from the moment that a unit's dependencies have passed until the next reboot.
func gatePath(task *bootstrap.Task, unit string) string {
	return filepath.Join(runDir(task, unit), "gate")
}
