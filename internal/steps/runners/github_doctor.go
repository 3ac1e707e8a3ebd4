package runners

import (
	"bootagent/internal/doctor"
	"bootagent/internal/forge/github"
)

// Checks sends no credential: an App's sign-in is a write at GitHub.
func (r *githubRunner) Checks(c *doctor.Checks) {
	c.Systemd()
	if scope, err := github.ParseScope(r.spec.URL); err == nil {
		c.Server(scope.API + "/meta")
	}
	c.Executable(listenerIn(string(r.spec.Directory)))
}
