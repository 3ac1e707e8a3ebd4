// Package service holds what containers, units and runners have in common: they are ready when a
// probe says so, and they react when a file that they use has changed.
package service

import (
	"errors"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/health"
	"bootagent/internal/web"
)

// Spec holds the keys of anything that runs. Embed it in the step's own spec.
type Spec struct {
	Ready    *health.Probe `key:"ready" doc:"A probe that must pass before the step is done, and from then on for /readyz."`
	OnChange OnChange      `key:"on_change" doc:"What to do when a managed file that it uses has changed: restart (the default), none, a signal such as SIGHUP, or an HTTP call."`
	Watch    []config.Path `key:"watch,single" doc:"Further managed files, or directories of them, that it uses."`
}

// WatchLinks declares the watched paths. Call it from the step's Links.
func (s Spec) WatchLinks(links *bootstrap.Links) {
	for _, path := range s.Watch {
		links.Watches(path)
	}
}

// OnChange is the reaction to a changed input. The zero value restarts.
type OnChange struct {
	Action   action  `key:",short"`
	Signal   Signal  `key:"signal" doc:"A signal for the main process."`
	HTTP     web.URL `key:"http" doc:"A URL to call. If the call fails, the service is restarted."`
	Method   string  `key:"method" enum:"POST,PUT,GET" default:"POST" doc:"The method of the call."`
	Insecure bool    `key:"insecure" doc:"True accepts any certificate from an https URL."`
}

// Validate requires one reaction.
func (o *OnChange) Validate(c *config.Check) {
	if o.Action == "" {
		c.OneOf("signal", "http")
	}
	c.OnlyWith("http", "method", "insecure")
}

// IsNone reports whether changes are to be left alone.
func (o OnChange) IsNone() bool { return o.Action == "none" }

func (o OnChange) signal() syscall.Signal { return max(o.Signal.Number(), Signal(o.Action).Number()) }

type action string

func (a action) Validate() error {
	if a != "restart" && a != "none" && Signal(a).Validate() != nil {
		return errors.New("must be restart, none, a signal such as SIGHUP, or {http: URL}")
	}
	return nil
}

// Signal is the name of a signal, with or without SIG.
type Signal string

// Validate checks the name.
func (s Signal) Validate() error {
	if s.Number() == 0 {
		return errors.New("must be the name of a signal, such as SIGHUP")
	}
	return nil
}

// Number returns the signal, or zero.
func (s Signal) Number() syscall.Signal {
	return unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(string(s)), "SIG"))
}
