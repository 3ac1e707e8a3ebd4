package host

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"bootagent/test/standin/gitlab"
	"bootagent/test/testhost"
)

// lifecycleHost is a host with a GitLab runner that it alone owns.
type lifecycleHost struct {
	*testhost.Host
	gitlab testhost.GitLab
}

func newLifecycleHost(t *testing.T, options testhost.Options) lifecycleHost {
	t.Parallel()
	h := lifecycleHost{Host: testhost.New(t, options)}
	h.gitlab = h.UseGitLab()
	h.InstallProgram("gitlab-runner")
	h.WriteFile("/root/access", gitlab.AccessToken, 0o600)
	return h
}

// configure adds to a config that ends inside the runner's entry.
func (h lifecycleHost) configure(more string) {
	h.Configure(`version: 1
health: {listen: ":9180"}
secrets: {access: "file:/root/access"}
runners:
  ci:
    gitlab: {url: ` + h.gitlab.URL + `, access_token: "{{ .secrets.access }}", global: {concurrent: 4}, config: {executor: shell}}
` + more)
}

func (h lifecycleHost) awaitReady() { h.WaitHTTP(testhost.HealthURL+"/readyz", http.StatusOK) }

func (h lifecycleHost) code(route string) int {
	code, _ := h.Get(testhost.HealthURL + route)
	return code
}

func (h lifecycleHost) awaitDrained() {
	h.Eventually("the drain to end", func() bool { return strings.HasPrefix(h.Run("bootagent", "status").Stdout, "drained") })
}

func TestLifecycleRestartRebootAndPowerOff(t *testing.T) {
	h := newLifecycleHost(t, testhost.Options{})
	h.configure("")
	h.StartService()
	h.awaitReady()
	registered := h.gitlab.Runners()[0].Token

	job := h.StartJob(h.gitlab.Server, 6*time.Second)
	runner := h.MustRun("systemctl", "show", "--property=MainPID,ActiveState", "gitlab-runner")
	h.MustRun("systemctl", "restart", "bootagent")
	h.awaitReady()
	assert.Equal(t, runner, h.MustRun("systemctl", "show", "--property=MainPID,ActiveState", "gitlab-runner"))

	// The drain must get past a stop timeout that is shorter than the job.
	h.WriteFile("/run/systemd/system/bootagent.service.d/short.conf", "[Service]\nTimeoutStopSec=2\n", 0o644)
	h.MustRun("systemctl", "daemon-reload")
	last := h.StartJob(h.gitlab.Server, 5*time.Second)
	h.Reboot()
	assert.Equal(t, gitlab.Success, h.gitlab.Job(job).State)
	assert.Equal(t, gitlab.Success, h.gitlab.Job(last).State)
	h.awaitReady()
	if assert.Len(t, h.gitlab.Runners(), 1) {
		assert.Equal(t, registered, h.gitlab.Runners()[0].Token, "a reboot keeps the registration")
	}

	h.WriteFile("/run/systemd/system/bootagent.service.d/short.conf", "[Service]\nTimeoutStopSec=2\n", 0o644)
	h.MustRun("systemctl", "daemon-reload")
	last = h.StartJob(h.gitlab.Server, 5*time.Second)
	h.PowerOff()
	assert.Equal(t, gitlab.Success, h.gitlab.Job(last).State)
	assert.Empty(t, h.gitlab.Runners(), "a power-off removes it")
}

func TestLifecycleDrainByHandInOrder(t *testing.T) {
	h := newLifecycleHost(t, testhost.Options{Docker: true})
	h.UseRegistry().Publish("app:1", testhost.Image{Program: "webapp"})
	h.AddDisk("data", 256<<20)
	h.configure(`
disks:
  data: {device: "pd:data", mount: /mnt/data}
docker: {data_root: /mnt/data/docker}
files:
  app: {path: /mnt/data/app/settings, content: x}
units:
  db:
    run: [` + h.InstallProgram("webapp") + `, -port, 8081, -write, /var/events]
    uses: /mnt/data
    stop_signal: SIGINT
containers:
  web:
    image: ` + testhost.RegistryAddr + `/app:1
    command: [-write, /host/events, -stop-delay, 1s]
    ports: ["8080:8080"]
    volumes: [/var/events:/host/events, /mnt/data/app:/data]
    after: units.db
    ready: {http: "http://127.0.0.1:8080/healthz"}
lifecycle:
  on_stop:
    - wait: {tcp: "127.0.0.1:1"}
      timeout: 300ms
    - http: http://127.0.0.1:8080/reload
    - run: [sh, -c, "systemctl is-active gitlab-runner >> /var/events; true"]
`)
	h.WriteFile("/var/events", "", 0o666)
	h.StartService()
	h.awaitReady()
	h.Sh(": > /var/events")
	const inOrder = "reload\ninactive\nSIGTERM\nstopped\nSIGINT\nstopped\n"

	job := h.StartJob(h.gitlab.Server, 3*time.Second)
	drain := h.Start("bootagent", "drain")
	assert.Contains(t, h.WaitHTTP(testhost.HealthURL+"/readyz", http.StatusServiceUnavailable), "draining")
	result := drain.Wait()
	assert.Contains(t, result.Stderr, "waiting for running jobs")
	assert.Equal(t, 1, result.Code, "the first action fails")
	assert.Contains(t, result.Stderr, "on_stop[0]: its time ran out")
	assert.Equal(t, gitlab.Success, h.gitlab.Job(job).State)
	assert.Equal(t, inOrder, h.ReadFile("/var/events"))
	assert.Empty(t, h.gitlab.Runners())
	assert.NotContains(t, h.MustRun("cat", "/proc/mounts"), "/mnt/data")
	assert.Equal(t, http.StatusOK, h.code("/healthz"), "autohealing must leave a drained VM alone")
	assert.Contains(t, h.Apply().Stderr, "out of service")

	assert.Contains(t, h.MustRun("bootagent", "drain", "--undo"), "back at work")
	h.awaitReady()
	h.StartJob(h.gitlab.Server, 0)
	assert.Len(t, h.gitlab.Runners(), 1)

	h.Sh(": > /var/events")
	h.Shutdown("poweroff")
	h.WaitOff()
	h.Boot()
	assert.True(t, strings.HasPrefix(h.ReadFile("/var/events"), inOrder), "at a shutdown too:\n%s", h.ReadFile("/var/events"))
}

func TestLifecycleDrainOutlastsTheAgentAndItsSources(t *testing.T) {
	h := newLifecycleHost(t, testhost.Options{})
	h.configure("")
	h.StartService()
	h.awaitReady()
	job := h.StartJob(h.gitlab.Server, 8*time.Second)
	drain := h.Start("bootagent", "drain")
	h.WaitJournal("waiting for running jobs to end")

	h.Sh("mv /root/access " + testhost.ConfigPath + " /opt")
	h.MustRun("systemctl", "kill", "--signal=KILL", "bootagent")
	h.MustRun("systemctl", "restart", "bootagent")
	assert.Zero(t, drain.Wait().Code)
	assert.Equal(t, gitlab.Success, h.gitlab.Job(job).State)
	assert.Empty(t, h.gitlab.Runners())
	h.WaitHTTP(testhost.HealthURL+"/healthz", http.StatusOK)
	assert.Equal(t, "draining", h.Status().State)

	// With no service, the command does the work.
	h.Sh("mv /opt/access /root; systemctl stop bootagent")
	h.MustRun("bootagent", "drain", "--undo")
	job = h.StartJob(h.gitlab.Server, time.Second)
	h.MustRun("bootagent", "drain", "--keep-registration")
	assert.Equal(t, gitlab.Success, h.gitlab.Job(job).State)
	assert.Len(t, h.gitlab.Runners(), 1)

	h.MustRun("systemctl", "start", "bootagent")
	h.PowerOff()
	assert.Empty(t, h.gitlab.Runners(), "a power-off asks for more than that drain did")
}

func TestLifecyclePreemptionCancelsABoot(t *testing.T) {
	h := newLifecycleHost(t, testhost.Options{})
	cloud := h.UseGCP()
	cloud.Metadata.SetAttribute("enable-guest-attributes", "TRUE")
	awaitAttribute := func(want string) {
		h.Eventually("the guest attribute to be "+want, func() bool {
			state, _ := cloud.Metadata.Get("instance/guest-attributes/bootagent/state")
			return state == want
		})
	}
	h.configure(`    ready: {tcp: "127.0.0.1:1"}`)
	h.StartService()
	awaitAttribute("booting")
	h.Eventually("the runner to register", func() bool { return len(h.gitlab.Runners()) == 1 })
	h.StartJob(h.gitlab.Server, 0)

	cloud.Metadata.Set("instance/preempted", "TRUE")
	awaitAttribute("draining")
	h.awaitDrained()
	assert.Empty(t, h.gitlab.Runners(), "it was registered, although never ready")
	assert.Contains(t, h.Run("bootagent", "drain", "--undo").Stderr, "preempted")
}
