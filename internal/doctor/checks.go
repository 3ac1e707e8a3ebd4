// Package doctor finds out whether a machine has what its config needs. It changes nothing, and knows
// no kind of step.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"bootagent/internal/config"
	"bootagent/internal/host/mounts"
	"bootagent/internal/host/proc"
)

// Patient is a Step that needs something of the machine or the network. Where it writes, and whether a
// dry run of it succeeds, are checked without its asking.
type Patient interface {
	// Checks must do no I/O. It is called even if some templates could not be rendered.
	Checks(*Checks)
}

// Look makes one check, and says in a few words what it found.
type Look func(context.Context) (found string, err error)

// Checks collects what one step wants checked. Steps that name the same subject share one check.
type Checks struct {
	// IsRendered is false if one of the step's templates lacks a value.
	IsRendered bool

	doctor *Doctor
	list   []check
}

type check struct {
	subject, next string
	look          Look
}

// Add asks for a check. next says what to do if it fails, where the error does not.
func (c *Checks) Add(subject, next string, look Look) {
	if !strings.Contains(subject, config.Unrendered) {
		c.list = append(c.list, check{subject, next, look})
	}
}

// Tool asks for a program on the PATH. from names the package that usually has it.
func (c *Checks) Tool(program, from string) {
	c.Add("tool "+program, "install "+from+", in the image or under packages", func(context.Context) (string, error) {
		path, err := proc.Find(program)
		return path, errors.Unwrap(err)
	})
}

// Executable asks that a program at path could run, as far as its mount decides that.
func (c *Checks) Executable(path string) {
	if strings.HasPrefix(path, "/") && !c.doctor.isOnManagedDisk(path) {
		c.Add("program "+path, "", func(context.Context) (string, error) { return "its mount lets it run", mounts.CheckExecutable(path) })
	}
}

// Cloud asks for the VM's identity.
func (c *Checks) Cloud() {
	c.Add("cloud identity", "", c.doctor.identity)
}

// Systemd asks for a systemd that answers.
func (c *Checks) Systemd() {
	c.Add("systemd", "run as root, on a machine that systemd has booted", func(ctx context.Context) (string, error) {
		version, err := c.doctor.Systemd.Version(ctx)
		if err != nil {
			return "", err
		}
		state, err := c.doctor.Systemd.SystemState(ctx)
		if state == "degraded" {
			state += " (see systemctl --failed)"
		}
		return fmt.Sprintf("version %d, %s", version, state), err
	})
}

type warning struct{ error }

// Warning marks what deserves a look, but need not stop a boot.
func Warning(err error) error { return warning{err} }
