package cli

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/standin/fault"
	"bootagent/test/standin/origin"
)

func TestStatusKeepsABootThatNeverFinished(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", "version: 1\nvars:\n  late: {from: \"file:$DIR/late\", wait: true}\n")
	agent := s.start("apply")
	s.eventually("the wait to be kept", func() bool { return strings.Contains(s.read("state/boots/latest.json"), "waiting for") })
	s.eventually("the wait to be shown", func() bool { return s.status().Step("vars.late").Waiting != "" })
	assert.Regexp(t, `^booting for .*, waiting for vars.late\n.*/late`, s.mustRun("status").stdout)
	assert.Contains(t, s.run("status", "--previous").stderr, "no report of an earlier boot")

	require.NoError(t, agent.Process.Kill())
	s.eventually("the status to miss the agent", func() bool { return s.run("status").code == 1 })
	assert.Regexp(t, `^unfinished: the agent is gone`, s.run("status").stdout)

	require.NoError(t, os.RemoveAll(s.path("run"))) // As a reboot does.
	before := s.run("status", "--previous").stdout
	assert.Regexp(t, `^The previous boot.*\nnever finished.*\n  vars.late .*waiting for`, before)
	s.write("late", "here")
	s.mustRun("apply")
	s.mustRun("apply")
	assert.Equal(t, before, s.run("status", "--previous").stdout)
	assert.Contains(t, s.mustRun("status", "--timeline").stdout, "* Critical path: vars.late")

	require.NoError(t, os.RemoveAll(s.path("run")))
	s.mustRun("apply")
	assert.Contains(t, s.mustRun("status", "--previous").stdout, "\nready")
}

func TestStatusTellsOfAProbeThatFailsAndAServiceThatStopped(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	var isDown atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if isDown.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer server.Close()
	s.env = append(s.env, "TOKEN=canary-path")
	s.write("config.yaml", "version: 1\nsecrets: {token: \"env:TOKEN\"}\nhealth:\n  listen: "+freeAddress(t)+
		"\n  open_firewall: false\n  checks: {db: {http: \""+server.URL+"/canary-path\"}}\n")
	service := s.start("run")
	assert.Regexp(t, `^ready, after \w+\S*\n`, s.mustRun("status", "--wait").stdout)

	isDown.Store(true)
	s.eventually("the probe to fail", func() bool { return s.run("status").code == 1 })
	assert.Regexp(t, `^health.checks.db went down .*\n.*\[redacted\].*502`, s.run("status").stdout)
	assert.NotContains(t, s.run("status", "--json").stdout, "canary")

	isDown.Store(false)
	s.eventually("the probe to pass", func() bool { return s.run("status").code == 0 })
	s.stop(service)
	assert.Contains(t, s.run("status").stdout, "but the service has stopped")
}

func TestWaitLooksPastAFailureWhileTheServiceReadsItsConfig(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", "version: 1\nfile: {}\n")
	require.Equal(t, 2, s.run("run").code)

	configs, answer := origin.New(), make(chan struct{})
	configs.Put("/config.yaml", []byte("version: 1\n"))
	faults := fault.New(configs)
	faults.Always(fault.Any, fault.Hold(answer))
	source := httptest.NewServer(faults)
	t.Cleanup(source.Close)
	s.start("run", "--config", source.URL+"/config.yaml")
	s.eventually("the service to ask for its config", func() bool { return faults.Injected() > 0 })
	assert.Contains(t, s.run("status", "--wait", "--timeout", "200ms").stderr, "the service is still starting")

	close(answer)
	assert.Regexp(t, `^ready`, s.mustRun("status", "--wait").stdout)
}
