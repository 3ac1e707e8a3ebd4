// Package health checks that things work, and serves the answer to load balancers and watchdogs.
package health

import (
	"errors"
	"net"
	"strconv"
	"time"

	"bootagent/internal/config"
	"bootagent/internal/web"
)

// Probe is one way to tell whether something works.
type Probe struct {
	HTTP       web.URL        `key:"http" doc:"A URL that must answer a GET with 2xx or 3xx. No proxy is used."`
	TCP        Address        `key:"tcp" doc:"A host:port that must accept a connection."`
	Unit       string         `key:"unit" doc:"A systemd unit that must be active."`
	Container  string         `key:"container" doc:"A container that must run, and not fail its own health check."`
	Mount      config.Path    `key:"mount" doc:"A path that must be a mount point."`
	Insecure   bool           `key:"insecure" doc:"True accepts any certificate from an https URL."`
	Matches    config.Pattern `key:"matches" doc:"A regular expression that some line of the answer to http must match."`
	NotMatches config.Pattern `key:"not_matches" doc:"A regular expression that no line of the answer to http may match."`
	Timeout    time.Duration  `key:"timeout" default:"3s" doc:"How long one check may take."`
}

// Validate requires one kind of check.
func (p *Probe) Validate(c *config.Check) {
	c.OneOf("http", "tcp", "unit", "container", "mount")
	c.OnlyWith("http", "insecure", "matches", "not_matches")
	if p.Timeout == 0 {
		c.Failf("timeout", "must be longer than zero")
	}
}

// Address is a host and a port. The host may be empty.
type Address string

// Validate checks the syntax.
func (a Address) Validate() error {
	if _, err := a.Port(); err != nil {
		return errors.New(`must be host:port, such as "127.0.0.1:8080" or ":8080"`)
	}
	return nil
}

// Port returns the port.
func (a Address) Port() (uint16, error) {
	_, text, err := net.SplitHostPort(string(a))
	if err != nil {
		return 0, err
	}
	port, err := strconv.ParseUint(text, 10, 16)
	return uint16(port), err
}
