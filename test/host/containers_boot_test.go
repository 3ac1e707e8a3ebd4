package host

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

func TestContainerWaitsForItsDiskAfterAReboot(t *testing.T) {
	h := newContainersHost(t)
	disk := h.AddDisk("data", 64<<20)
	const config = `
disks: { data: { device: "pd:data", mount: /mnt/data, owner: "100:100" } }
secrets: { token: "file:/root/token" }
containers:
  web:
    image: $APP
    user: "100"
    restart: always
    network_mode: host
    command: [-write, /data/events, %s]
    volumes: ["/mnt/data:/data", "/mnt/data/made:/made"]
    environment: { TOKEN: "{{ .secrets.token }}" }
    ready: { http: "http://127.0.0.1:8080/healthz" }
  job: { image: $APP, restart: "no", entrypoint: [sh, -c, "echo ran >> /data/job"], volumes: ["/mnt/data:/data"] }
health: { listen: ":9180" }
`
	h.WriteFile("/root/token", "canary-token", 0o600)
	h.configure(config, "old")
	h.StartService()
	h.WaitReady()
	assert.Equal(t, "100", h.MustRun("stat", "--format=%u", "/mnt/data/made"))
	id, started := h.inspect("web", "{{.Id}}"), h.inspect("web", "{{.State.StartedAt}}")

	h.MustRun("systemctl", "restart", "bootagent")
	h.WaitReady()
	h.MustRun("systemctl", "stop", "bootagent")
	assert.Empty(t, h.MustApply().Changed())
	assert.Equal(t, started, h.inspect("web", "{{.State.StartedAt}}"), "containers outlive the agent")
	h.MustRun("systemctl", "restart", "docker")
	assert.Equal(t, "canary-token", h.get(8080, "/env/TOKEN"), "and come back with Docker")

	rebootWithoutDisk := func() {
		disk.Detach()
		h.Reboot()
		h.WaitStatus("the pull", func(s testhost.Status) bool { return s.Step("images.web").State == "ok" })
		h.Run("docker", "start", "web")
		assert.Equal(t, "false", h.inspect("web", "{{.State.Running}}"))
		assert.Empty(t, h.MustRun("find", "/mnt/data", "-mindepth", "1"), "under the bare mount point")
		disk.Attach()
		h.WaitHTTP(testhost.HealthURL+"/readyz", http.StatusOK)
	}
	pulls := h.registry.Requests("/manifests/")
	rebootWithoutDisk()
	assert.Equal(t, id, h.inspect("web", "{{.Id}}"))
	assert.Equal(t, "ran\nran\n", h.ReadFile("/mnt/data/job"), "a job runs once in each boot")

	h.configure(config, "new")
	rebootWithoutDisk()
	assert.Equal(t, "new", h.get(8080, "/args"))
	assert.Equal(t, 4, strings.Count(h.ReadFile("/mnt/data/events"), "started"), "the outdated container never ran again")
	assert.Equal(t, pulls, h.registry.Requests("/manifests/"))

	h.MustRun("docker", "stop", "web")
	assert.Contains(t, h.WaitHTTP(testhost.HealthURL+"/readyz", http.StatusServiceUnavailable), "containers.web")
}

func TestDockerdWaitsForTheDiskUnderItsData(t *testing.T) {
	for name, c := range map[string]struct{ mount, section, root string }{
		"data_root":  {"/mnt/data", "docker: { data_root: /mnt/data/docker }", "/mnt/data/docker"},
		"no section": {"/var/lib/docker", "", "/var/lib/docker"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newContainersHost(t)
			if c.section == "" {
				// A test host mounts a directory of its own there, which a VM does not.
				h.WriteFile("/etc/systemd/system/bare.service", "[Unit]\nBefore=docker.service containerd.service bootagent.service\n"+
					"[Service]\nType=oneshot\nExecStart=umount /var/lib/docker\n[Install]\nWantedBy=multi-user.target\n", 0o644)
				h.Sh("systemctl stop docker.socket docker; systemctl enable --now bare; systemctl start docker")
			}
			disk := h.AddDisk("data", 256<<20)
			h.configure(`
disks: { data: { device: "pd:data", mount: %s, if_not_empty: hide } }
%s
containers: { web: { image: $APP, network_mode: host, ready: { http: "http://127.0.0.1:8080/healthz" } } }
`, c.mount, c.section)
			starts := dockerdStarts(h.Host)
			h.MustApply()
			assert.Equal(t, starts+1, dockerdStarts(h.Host))
			id := h.inspect("web", "{{.Id}}")
			require.True(t, h.Exists(c.root+"/containers/"+id))
			assert.Empty(t, h.MustApply().Changed())
			h.Sh("mkdir /root/beneath; mount --bind / /root/beneath; rm -rf /root/beneath" + c.mount + "/*; umount /root/beneath")

			disk.Detach()
			h.Reboot()
			h.Run("systemctl", "start", "containerd", "docker")
			assert.Equal(t, "inactive\ninactive\n", h.Run("systemctl", "is-active", "containerd", "docker").Stdout)
			assert.Empty(t, h.MustRun("find", c.mount, "-mindepth", "1"), "under the bare mount point")

			disk.Attach()
			assert.NotContains(t, h.MustApply().Changed(), "images.web")
			assert.Equal(t, id, h.inspect("web", "{{.Id}}"))
		})
	}
}

func TestContainerReplacementSurvivesAKilledAgent(t *testing.T) {
	h := newContainersHost(t)
	const config = `
containers:
  web: { image: $APP, network_mode: host, command: [%d], volumes: [/data], ready: { http: "http://127.0.0.1:8080/healthz" } }
`
	h.configure(config, 0)
	h.MustApply()
	h.MustRun("docker", "exec", "web", "sh", "-c", "echo precious > /data/file")
	engine := newContainersProxy(h.Host)

	// The agent dies after the engine has acted on each call, and before it hears so.
	for round, call := range []string{"POST /containers/create", "POST /stop", "DELETE ", "POST /rename", "POST /start"} {
		h.configure(config, round+1)
		reached := engine.hangAfter(call)
		agent := h.Start("env", "DOCKER_HOST=tcp://"+engine.Addr, "bootagent", "apply")
		h.Eventually(call, reached.Load)
		agent.Signal(syscall.SIGKILL)
		agent.Wait()

		if round == 2 {
			h.configure(config, 99) // Only the half-made successor holds the volume now, and it is outdated too.
		}
		h.MustApply()
		assert.Equal(t, "precious\n", h.get(8080, "/file/data/file"), call)
		assert.Equal(t, []string{"web"}, h.names(), call)
		assert.Len(t, strings.Fields(h.MustRun("docker", "volume", "ls", "--quiet")), 1, call)
		assert.Len(t, strings.Fields(h.MustRun("ls", "/run/bootagent/containers/web")), 1, call)
	}
}

func TestADrainStopsWhatAwaitsPruning(t *testing.T) {
	h := newContainersHost(t)
	h.AddDisk("data", 64<<20)
	const disk = `
disks: { data: { device: "pd:data", mount: /mnt/data } }
`
	h.configure(disk + `
containers:
  removed: { image: $APP, network_mode: none, volumes: ["/mnt/data:/data"] }
  skipped: { image: $APP, network_mode: none }
units:
  removed: { run: [/bin/sleep, infinity], working_dir: /mnt/data }
  renamed: { run: [/bin/sleep, infinity] }
  dbus: {}
`)
	h.MustApply()
	h.configure(disk + `
commands: { broken: { run: [/bin/false] } }
containers: { skipped: { image: $APP, when: false } }
units: { renamed: { name: other, run: [/bin/sleep, infinity], after: commands.broken } }
`)
	require.Equal(t, 1, h.Apply("--prune").Code)
	running := func() string {
		return h.MustRun("docker", "ps", "--format", "{{.State}}") + " " + h.Run("systemctl", "is-active", "removed", "renamed", "dbus").Stdout
	}
	require.Equal(t, "running\nrunning active\nactive\nactive\n", running())

	drain := h.Run("bootagent", "drain")
	assert.Zero(t, drain.Code, drain.Output())
	assert.Equal(t, " inactive\ninactive\nactive\n", running(), "only the system's own unit is left")
	assert.NotContains(t, h.MustRun("cat", "/proc/mounts"), "/mnt/data")
}
