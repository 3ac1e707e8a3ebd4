package host

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

const dockerdSettings = "/etc/docker/daemon.json"

func dockerdStarts(h *testhost.Host) int {
	h.MustRun("journalctl", "--sync")
	return strings.Count(h.Journal("-u", "docker.service"), "Started docker.service")
}

func TestDockerdSettingsAreMergedReloadedAndRolledBack(t *testing.T) {
	h := newContainersHost(t)
	h.Setenv("BOOTAGENT_STALL_TIMEOUT", "8s") // A refused reload shows only as silence.
	h.Sh(`mkdir -p /etc/docker; echo '{"insecure-registries": ["theirs.test"], "mtu": 1400}' > ` + dockerdSettings)
	const config = `
docker: { daemon: { %s } }
containers: { web: { image: $APP, network_mode: host, ready: { http: "http://127.0.0.1:8080/healthz" } } }
`
	info := func(format string) string { return h.MustRun("docker", "info", "--format", format) }
	starts := dockerdStarts(h.Host)
	require.Positive(t, starts)

	h.configure(config, "insecure-registries: [ours.test]")
	assert.Contains(t, h.MustRun("bootagent", "plan"), "reload Docker")
	h.MustApply()
	assert.JSONEq(t, `{"insecure-registries": ["theirs.test", "ours.test"], "mtu": 1400}`, h.ReadFile(dockerdSettings))
	assert.Contains(t, info("{{.RegistryConfig.IndexConfigs}}"), "ours.test")
	assert.Equal(t, starts, dockerdStarts(h.Host), "a reload is enough")

	h.configure(config, "mtu: 1300, log-driver: local, log-opts: { max-file: 3 }")
	assert.Equal(t, []string{"docker"}, h.MustApply().Changed(), "Docker brings the container back by itself")
	assert.Equal(t, "local", info("{{.LoggingDriver}}"))
	assert.NotContains(t, info("{{.RegistryConfig.IndexConfigs}}"), "ours.test")
	assert.Empty(t, h.MustApply().Changed())
	assert.Equal(t, starts+1, dockerdStarts(h.Host))

	good := h.ReadFile(dockerdSettings)
	for bad, complaint := range map[string]string{
		"no-such-key: 1": "no-such-key",
		"mtu: 1300, log-driver: local, log-opts: { max-file: 3 }, registry-mirrors: [not a url]": "invalid mirror",
	} {
		h.configure(config, bad)
		result := h.Apply()
		require.Equal(t, 1, result.Code, result)
		assert.Contains(t, h.Status().Step("docker").Error, complaint)
		assert.NotContains(t, h.Status().Step("docker").Error, "level=info")
		assert.Equal(t, good, h.ReadFile(dockerdSettings))
		h.get(8080, "/healthz")
	}

	h.configure(config, "")
	h.MustApply()
	assert.JSONEq(t, `{"insecure-registries": ["theirs.test"], "mtu": 1400}`, h.ReadFile(dockerdSettings))
}

func TestDockerdRestartsOnceThoughTheAgentIsKilled(t *testing.T) {
	t.Parallel()
	h := testhost.New(t, testhost.Options{Docker: true})
	starts := dockerdStarts(h)
	for _, kill := range []struct{ after, driver string }{{"write " + dockerdSettings, "local"}, {"restart Docker", "journald"}, {"waiting for Docker", "none"}} {
		h.Configure("version: 1\ndocker: { daemon: { log-driver: " + kill.driver + " } }")
		agent := h.Start("bootagent", "apply")
		agent.WaitOutput(kill.after)
		agent.Signal(syscall.SIGKILL)
		agent.Wait()

		h.MustApply()
		starts++
		assert.Equal(t, kill.driver, h.MustRun("docker", "info", "--format", "{{.LoggingDriver}}"))
		assert.Equal(t, starts, dockerdStarts(h), "killed after %q", kill.after)
	}
}

func TestDockerdThatIsNotInstalledIsNamedAtOnce(t *testing.T) {
	t.Parallel()
	h := testhost.New(t, testhost.Options{})
	h.Sh("find /etc/systemd /lib/systemd -name 'docker.s*' -delete; rm -f /etc/init.d/docker; systemctl daemon-reload")
	h.Configure("version: 1\ncontainers: { web: { image: 127.0.0.1:5000/app } }")
	apply := h.Start("bootagent", "apply")
	apply.WaitOutput("images.web")
	t.Log(apply.Output())
	assert.Contains(t, apply.Output(), "docker.service does not exist, so what needs Docker waits")
}
