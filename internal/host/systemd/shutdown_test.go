package systemd_test

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/host/systemd"
	"bootagent/test/testhost"
)

// TestMain lets the test binary stand in for the agent's service.
func TestMain(m *testing.M) {
	if os.Getenv("ACT_AS_AGENT") == "" {
		os.Exit(m.Run())
	}
	terminated, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	fmt.Println("up")
	<-terminated.Done()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client := systemd.New()
	stopping, _ := client.IsStopping(ctx)
	rebooting, _ := client.IsRebooting(ctx)
	wasUp := client.CheckActive(ctx, "workload") == nil
	fmt.Printf("stopping=%t rebooting=%t workload=%t stop=%v\n", stopping, rebooting, wasUp, client.Stop(ctx, "workload.service"))
}

func TestAWorkloadCanBeStoppedWhileItWaitsForTheAgentToStop(t *testing.T) {
	h := testhost.New(t, testhost.Options{})
	self, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	h.WriteFile("/usr/local/bin/agent", string(self), 0o755)
	h.WriteFile(systemd.UnitPath("workload.service"), "[Unit]\nBefore=agent.service\n[Service]\nExecStart=/bin/sleep infinity\n", 0o644)
	h.WriteFile(systemd.UnitPath("agent.service"), "[Service]\nEnvironment=ACT_AS_AGENT=1\nExecStart=/usr/local/bin/agent\nStandardOutput=truncate:/root/said\n", 0o644)

	said := func(end func()) string {
		h.Sh("rm -f /root/said; systemctl start workload agent")
		h.Eventually("the agent to be up", func() bool { return h.Exists("/root/said") && h.ReadFile("/root/said") != "" })
		end()
		return h.ReadFile("/root/said")
	}
	assert.Equal(t, "up\nstopping=false rebooting=false workload=true stop=<nil>\n", said(func() { h.MustRun("systemctl", "stop", "agent", "workload") }))
	assert.Equal(t, "up\nstopping=true rebooting=true workload=true stop=<nil>\n", said(h.Reboot))
	assert.Equal(t, "up\nstopping=true rebooting=false workload=true stop=<nil>\n", said(h.PowerOff))
}
