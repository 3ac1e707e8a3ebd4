package runners

import (
	"bootagent/internal/doctor"
	"bootagent/internal/forge/github"
)

// Checks leaves the token alone: to verify it is a write at GitLab.
func (r *gitlabRunner) Checks(c *doctor.Checks) {
	c.Systemd()
	c.Server(string(r.spec.URL) + "/api/v4/version")
	if c.Executable(string(r.spec.Binary)); r.spec.Binary == "" {
		c.Tool(gitlabProgram, "GitLab's package or binary")
	}
}

// Checks sends no credential: an App's sign-in is a write at GitHub.
func (r *githubRunner) Checks(c *doctor.Checks) {
	c.Systemd()
	if scope, err := github.ParseScope(r.spec.URL); err == nil {
		c.Server(scope.API + "/meta")
	}
	c.Executable(listenerIn(string(r.spec.Directory)))
}
