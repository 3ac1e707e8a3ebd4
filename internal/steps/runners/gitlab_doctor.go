package runners

import "bootagent/internal/doctor"

// Checks leaves the token alone: to verify it is a write at GitLab.
func (r *gitlabRunner) Checks(c *doctor.Checks) {
	c.Systemd()
	c.Server(string(r.spec.URL) + "/api/v4/version")
	if c.Executable(string(r.spec.Binary)); r.spec.Binary == "" {
		c.Tool(programName, "GitLab's package or binary")
	}
}
