package cli

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARefreshDoesNotHurryTheRetryOfAFailedStep(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", `version: 1
vars:
  release: {from: "file:$DIR/release", refresh: 1s}
files:
  conf: {path: $DIR/conf, template: "{{ .vars.release }}"}
commands:
  broken: {run: ["false"], optional: true}
`)
	s.write("release", "0")
	s.start("run")
	for _, release := range []string{"1", "2", "3", "4"} {
		s.write("release", release)
		s.eventually("the refresh", func() bool { return s.read("conf") == release })
	}
	// Each try but the first is announced with its delay.
	log := s.read("log")
	assert.LessOrEqual(t, strings.Count(log, "failed, but is optional"), strings.Count(log, "trying what failed again")+1, log)
	s.eventually("the retry", func() bool { return strings.Count(s.read("log"), "failed, but is optional") > 1 })
}

func TestARestartWithoutASecretIsNotLoggedAsAFailedBoot(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", "version: 1\nsecrets: {token: \"file:$DIR/token\"}\n")
	s.write("token", "canary")
	s.mustRun("apply")
	require.NoError(t, os.Remove(s.path("token")))
	s.start("run")
	s.eventually("the pass", func() bool { return strings.Contains(s.read("log"), "trying what failed again") })
	assert.Equal(t, "ready", s.status().State)
	assert.NotContains(t, s.read("log"), "not ready")
}

func TestAReloadKeepsAFailingCheckAndClosesAPortThatIsGone(t *testing.T) {
	t.Parallel()
	s, address := newSandbox(t), freeAddress(t)
	s.write("config.yaml", fmt.Sprintf(`version: 1
vars:
  database: {from: "file:$DIR/database", wait: true}
health: {listen: %q, checks: {database: {tcp: "{{ .vars.database }}"}}}
`, address))
	s.write("database", freeAddress(t))
	agent := s.start("run")
	s.awaitCodes(address, "200 200 503")

	require.NoError(t, os.Remove(s.path("database")))
	require.NoError(t, agent.Process.Signal(syscall.SIGHUP))
	s.eventually("the new pass", func() bool { return strings.Contains(s.read("log"), "waiting for") })
	assert.Equal(t, "200 200 503", codes(address))

	s.write("config.yaml", "version: 1\n")
	require.NoError(t, agent.Process.Signal(syscall.SIGHUP))
	assert.Eventually(t, func() bool { return codes(address) == "0 0 0" }, 30*time.Second, pollEvery)
}

func TestARestartKeepsTheConfigInForceIfItCannotBeReadAgain(t *testing.T) {
	t.Parallel()
	s, address := newSandbox(t), freeAddress(t)
	config := fmt.Sprintf("version: 1\nhealth: {listen: %q}\n", address)
	s.write("config.yaml", config)
	agent := s.start("run")
	s.awaitCodes(address, "200 200 200")
	require.Zero(t, s.stop(agent))

	s.write("config.yaml", config+"file: {}\n")
	agent = s.start("run")
	s.eventually("the refusal", func() bool { return strings.Contains(s.read("log"), `did you mean "files"?`) })
	require.Contains(t, s.read("log"), "stays in force")
	s.awaitCodes(address, "200 200 200")
	s.eventually("the refusal in the status", func() bool { return strings.Contains(s.mustRun("status").stdout, `did you mean "files"?`) })
	require.Zero(t, s.stop(agent))

	// What was applied from another source is not the service's to keep.
	s.write("other.yaml", "version: 1\n")
	s.mustRun("apply", "-c", s.path("other.yaml"))
	assert.Equal(t, 2, s.run("run").code)
}
