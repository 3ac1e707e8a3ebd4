package host

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

// containersHost is a host with Docker and a registry that holds app:1, the stand-in web app.
type containersHost struct {
	*testhost.Host
	registry *testhost.Registry
}

const containersApp = testhost.RegistryAddr + "/app:1"

func newContainersHost(t *testing.T) containersHost {
	t.Parallel()
	h := containersHost{Host: testhost.New(t, testhost.Options{Docker: true})}
	h.registry = h.UseRegistry()
	h.registry.Publish("app:1", testhost.Image{Program: "webapp"})
	return h
}

// configure reads $APP as the image and $REGISTRY as its host.
func (h containersHost) configure(config string, args ...any) {
	names := strings.NewReplacer("$APP", containersApp, "$REGISTRY", testhost.RegistryAddr)
	h.Configure("version: 1\n" + names.Replace(fmt.Sprintf(config, args...)))
}

func (h containersHost) inspect(name, format string) string {
	return h.MustRun("docker", "inspect", "--format", format, name)
}

func (h containersHost) names() []string {
	return strings.Fields(h.MustRun("docker", "ps", "--all", "--format", "{{.Names}}"))
}

func (h containersHost) get(port int, path string) string {
	return h.WaitHTTP(fmt.Sprintf("http://127.0.0.1:%d%s", port, path), http.StatusOK)
}

func TestContainerIsLeftStartedReplacedOrRefused(t *testing.T) {
	h := newContainersHost(t)
	const config = `
containers:
  web:
    image: $APP
    command: [%s]
    ports: ["8080:8080"]
    volumes: [/anonymous, "kept:/named"]
    ready: { http: "http://127.0.0.1:8080/healthz" }
%s`
	h.configure(config, "one", "")
	plan := h.MustRun("bootagent", "plan")
	assert.Contains(t, plan, "pull "+containersApp)
	assert.Empty(t, h.names(), "a plan changes nothing")
	assert.ElementsMatch(t, []string{"images.web", "containers.web"}, h.MustApply().Changed())
	first := h.inspect("web", "{{.Id}} {{.State.StartedAt}}")
	h.MustRun("docker", "exec", "web", "sh", "-c", "echo a > /anonymous/data; echo n > /named/data")

	assert.Empty(t, h.MustApply().Changed(), "ours and current")
	assert.Equal(t, first, h.inspect("web", "{{.Id}} {{.State.StartedAt}}"))

	h.MustRun("docker", "stop", "web")
	assert.Equal(t, []string{"containers.web"}, h.MustApply().Changed(), "ours and stopped")
	assert.Contains(t, first, h.inspect("web", "{{.Id}}"))

	for _, argument := range []string{"two", "three"} {
		h.configure(config, argument, "")
		assert.Contains(t, h.MustRun("bootagent", "plan"), "replace container web")
		h.MustApply()
		assert.Equal(t, argument, h.get(8080, "/args"), "ours and outdated")
		assert.Equal(t, "a\nn\n", h.get(8080, "/file/anonymous/data")+h.get(8080, "/file/named/data"))
	}
	assert.Equal(t, []string{"web"}, h.names())

	h.configure(config, "three", "    cap_add: [NO_SUCH_RIGHT]")
	running := h.inspect("web", "{{.Id}} {{.State.StartedAt}}")
	assert.Contains(t, h.Apply().Output(), "NO_SUCH_RIGHT")
	assert.Equal(t, running, h.inspect("web", "{{.Id}} {{.State.StartedAt}}"), "a definition that Docker refuses costs nothing")

	h.MustRun("docker", "create", "--name", "theirs", containersApp)
	h.configure(config, "three", "    container_name: theirs")
	result := h.Apply()
	require.Equal(t, 1, result.Code, result)
	assert.Contains(t, result.Output(), "that this agent did not make")

	h.configure(config, "three", "    container_name: renamed")
	h.MustApply()
	assert.ElementsMatch(t, []string{"renamed", "theirs"}, h.names())
	assert.Equal(t, "a\n", h.get(8080, "/file/anonymous/data"))

	h.configure("")
	h.MustApply()
	assert.Contains(t, h.names(), "renamed", "apply prunes only when asked")
	pruned := h.Apply("--prune")
	require.Zero(t, pruned.Code, pruned.Stderr)
	assert.Regexp(t, `ready after .*; removed what the config no longer names`, pruned.Stderr)
	assert.Equal(t, []string{"theirs"}, h.names())
	assert.Len(t, strings.Fields(h.MustRun("docker", "volume", "ls", "--quiet")), 2, "no volume is removed, and none is left over")
}

func TestContainerGetsSecretsThatDockerNeverSees(t *testing.T) {
	h := newContainersHost(t)
	h.registry.Publish("bare:1", testhost.Image{Program: "webapp", Scratch: true, Cmd: []string{"from-the-image"}, User: "4242", Env: []string{"TOKEN=default"}})
	const canary, rotated = "canary-1 & / ' \" $ % \\\nsecond=line", "canary-rotated-2"
	h.WriteFile("/root/token", canary, 0o600)
	const config = `
secrets: { token: "file:/root/token" }
containers:
  bare:
    image: $REGISTRY/bare:1
    network_mode: host
    read_only: true
    environment: ["TOKEN={{ .secrets.token }}", PLAIN=shown, BOOTAGENT_CLOUD=nonsense]
    ready: { http: "http://127.0.0.1:8080/healthz" }
    on_change: SIGHUP
  checked:
    image: $APP
    environment: { TOKEN: "{{ .secrets.token }}" }
    healthcheck: { test: 'test -n "$TOKEN"', interval: 500ms }
    secret_environment: %s
`
	h.configure(config, "hidden")
	h.MustApply()
	assert.Equal(t, canary, h.get(8080, "/env/TOKEN"))
	assert.Equal(t, "4242 from-the-image shown", h.get(8080, "/uid")+" "+h.get(8080, "/args")+" "+h.get(8080, "/env/PLAIN"))
	assert.Equal(t, "healthy", h.inspect("checked", "{{.State.Health.Status}}"))
	assert.Empty(t, h.Leaks("canary-1"))
	assert.NotZero(t, h.Run("setpriv", "--reuid=4242", "ls", "/run/bootagent/containers/bare").Code, "the host's other users cannot read them")
	id := h.inspect("bare", "{{.Id}}")

	h.Sh("cp " + testhost.AgentPath + " /opt/agent; echo upgraded >> /opt/agent; rm " + testhost.AgentPath + "; ln -s /opt/agent " + testhost.AgentPath)
	assert.Empty(t, h.MustApply().Changed(), "another binary in another place replaces nothing")

	h.WriteFile("/root/token", rotated, 0o600)
	h.MustApply()
	assert.Equal(t, rotated, h.get(8080, "/env/TOKEN"), "a signal cannot deliver a variable")
	assert.Equal(t, id, h.inspect("bare", "{{.Id}}"))
	assert.Empty(t, h.Leaks("canary-1", rotated))

	h.configure(config, "visible")
	h.MustApply()
	assert.Equal(t, rotated, h.MustRun("docker", "exec", "checked", "sh", "-c", "echo $TOKEN"))
}
