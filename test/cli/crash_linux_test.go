package cli

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestACrashIsNoBadConfigAndDumpsNoCore(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", "version: 1\nvars: {late: {from: \"file:$DIR/late\", wait: true}}\n")
	agent := s.start("apply")
	s.eventually("the agent to start", func() bool { return s.status().State == "booting" })
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_CORE, &limit))
	require.NoError(t, unix.Prlimit(agent.Process.Pid, unix.RLIMIT_CORE, &unix.Rlimit{Cur: limit.Max, Max: limit.Max}, nil))

	require.NoError(t, agent.Process.Signal(syscall.SIGABRT)) // Go ends on it as it does on a panic.
	require.Error(t, agent.Wait())
	end := agent.ProcessState.Sys().(syscall.WaitStatus)
	assert.Equal(t, syscall.SIGABRT, end.Signal())
	assert.False(t, end.CoreDump())
	assert.Contains(t, s.read("log"), "goroutine 1 ")
}
