package host

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/standin/authority"
	"bootagent/test/standin/gitlab"
	"bootagent/test/standin/origin"
	"bootagent/test/testhost"
)

// All that the config names is reachable only through the proxy, and all but the CA itself only with the CA.
func TestNetworkReachesEverythingThroughAProxyOnCOS(t *testing.T) {
	t.Parallel()
	const password, name = "canary-proxy-password", "inside.corp.test"
	h := testhost.New(t, testhost.Options{COS: true, Docker: true})
	cloud, registry, files, forge := h.UseGCP(), h.UseRegistry(), origin.New(), gitlab.New()
	proxy := h.UseProxy("agent", password, name, "storage.corp.test")
	ca := authority.New("Corp CA")
	certificate := ca.Issue(time.Now().Add(-time.Minute), name)
	serve := func(handler http.Handler) string {
		return name + ":" + h.ServeTLS(handler, func() *tls.Certificate { return certificate })
	}
	toRegistry := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: testhost.RegistryAddr})
	toRegistry.Transport = h.Client.Transport
	registry.Publish("app:1", testhost.Image{Program: "webapp"})

	cloud.Storage.Set("certs", "ca.pem", []byte(ca.PEM))
	cloud.Secrets.Set("proxy-password", password)
	h.Setenv("STORAGE_EMULATOR_HOST", strings.Replace(cloud.StorageServer.URL, "127.0.0.1", "storage.corp.test", 1))
	// By a name that no exception covers, so that only the agent's own rule keeps it from the proxy.
	h.Deliver("/etc/hosts", "127.0.0.1 localhost facts.corp.test\n", 0o644)
	h.Setenv("GCE_METADATA_HOST", strings.Replace(cloud.MetadataServer.Addr, "127.0.0.1", "facts.corp.test", 1))

	h.Configure(fmt.Sprintf(`
version: 1
health: {}
secrets: {proxy: "gcp-secret:proxy-password"}
network:
  proxy: "http://agent:{{ .secrets.proxy }}@%s"
  no_proxy: ["*.direct.test"]
  ca_certificates: [/etc/corp/ca.pem]
downloads:
  ca: {url: "gs://certs/ca.pem", path: /etc/corp/ca.pem}
  tool: {url: "https://%s/tool", sha256: %s, path: /var/lib/google/tool}
containers:
  app: {image: "%s/app:1", network_mode: host, user: "100", secret_environment: visible, ready: {http: "http://127.0.0.1:8080/healthz"}}
  apart: {image: "%[4]s/app:1", network_mode: host, command: [-port=8081], use_proxy: false, use_ca_certificates: false, ready: {tcp: "127.0.0.1:8081"}}
units:
  web: {run: [%s, -port=8082], user: nobody, environment: {no_proxy: own}, ready: {tcp: "127.0.0.1:8082"}}
  node-problem-detector: {}
runners:
  ci:
    gitlab: {url: "https://%s", token: %s, binary: %s, config: {executor: docker, docker: {image: alpine}}}
`, testhost.ProxyAddr, serve(files), files.Put("/tool", []byte("tool")), serve(toRegistry),
		h.InstallProgram("webapp"), serve(forge), forge.AddRunner(), h.InstallProgram("gitlab-runner")))
	h.StartService()

	check := func() {
		t.Helper()
		get := func(port int, path string) string {
			_, body := h.Get(fmt.Sprint("http://127.0.0.1:", port, path))
			return body
		}
		for _, port := range []int{8080, 8082} {
			h.Eventually("the proxy's variables", func() bool {
				return get(port, "/env/https_proxy") == "http://agent:"+password+"@"+testhost.ProxyAddr
			})
			assert.Contains(t, get(port, "/file"+get(port, "/env/SSL_CERT_FILE")), ca.PEM)
		}
		assert.Regexp(t, `^localhost,127.0.0.1,.*metadata.google.internal.*,\.direct\.test$`, get(8080, "/env/NO_PROXY"))
		assert.Equal(t, "own", get(8082, "/env/no_proxy")+get(8082, "/env/NO_PROXY"))
		assert.Empty(t, get(8081, "/env/https_proxy")+get(8081, "/env/SSL_CERT_FILE"))
		assert.Contains(t, h.ReadFile("/etc/ssl/certs/ca-certificates.crt"), ca.PEM)
		h.RunJob(forge)
		assert.Empty(t, h.Leaks(password))
	}
	h.WaitReady()
	check()
	assert.Equal(t, "tool", h.ReadFile("/var/lib/google/tool"))
	assert.Equal(t, 1, strings.Count(h.Journal("-u", "bootagent"), "restart Docker"))
	assert.Empty(t, h.Show("node-problem-detector", "DropInPaths"))
	runner := h.ReadFile("/etc/gitlab-runner/config.toml")
	assert.Contains(t, runner, "/etc/ssl/bootagent/ca-bundle.pem:/etc/gitlab-runner/certs/ca.crt:ro")
	assert.NotContains(t, runner, password)
	assert.Empty(t, h.MustApply().Changed())

	h.Reboot()
	h.WaitReady()
	check()
	assert.Contains(t, proxy.Log(), "storage.corp.test")
	assert.NotContains(t, proxy.Log(), "facts.corp.test")

	t.Log("a further CA restarts what has read the old ones")
	processes := func() []string {
		return strings.Fields(h.Sh(`systemctl show --value -p MainPID docker web gitlab-runner; docker inspect -f '{{.State.Pid}}' app`))
	}
	before, next := processes(), authority.New("Next CA")
	h.AddLayer("next.yaml", "network: {ca_certificates: [/etc/corp/ca.pem, "+strconv.Quote(next.PEM)+"]}")
	h.MustApply()
	after := processes()
	require.Len(t, after, 4)
	for i := range after {
		assert.NotEqual(t, before[i], after[i], i)
	}
	assert.Contains(t, h.WaitHTTP("http://127.0.0.1:8080/file/.bootagent/ssl/ca-bundle.pem", 200), next.PEM)
}

func TestNetworkOnDebian(t *testing.T) {
	t.Parallel()
	const name = "inside.corp.test"
	h := testhost.New(t, testhost.Options{})
	h.UseProxy("agent", "typed-password", name)
	first, second, files := authority.New("First CA"), authority.New("Second CA"), origin.New()
	var certificate atomic.Pointer[tls.Certificate]
	certificate.Store(first.Issue(time.Now().Add(-time.Minute), name))
	port, digest := h.ServeTLS(files, certificate.Load), files.Put("/tool", []byte("tool"))
	const proxy = "proxy: http://agent:typed-password@" + testhost.ProxyAddr
	configure := func(network string) {
		h.Configure(fmt.Sprintf("version: 1\n%s\ndownloads:\n  tool: {url: 'https://%s:%s/tool', sha256: %s, path: /opt/tool}\n", network, name, port, digest))
		h.MustRun("rm", "-f", "/opt/tool")
	}
	systemTrusts := func() bool {
		return h.Run("openssl", "s_client", "-connect", "127.0.0.1:"+port, "-verify_return_error").Code == 0
	}
	trusting := func(ca *authority.Authority) string {
		return "network:\n  " + proxy + "\n  ca_certificates: " + strconv.Quote(ca.PEM)
	}

	t.Log("an unknown CA fails at once, and names the key")
	configure("network:\n  " + proxy)
	assert.Equal(t, 1, h.Apply().Code)
	assert.Contains(t, h.Status().Step("downloads.tool").Error, "network.ca_certificates")

	t.Log("a wrong password fails at once, and says so")
	configure("network:\n  proxy: http://agent:wrong-password@" + testhost.ProxyAddr)
	assert.Equal(t, 1, h.Apply().Code)
	assert.Contains(t, h.Status().Step("downloads.tool").Error, "network.proxy")

	t.Log("nothing goes round a proxy that could not be set")
	configure("secrets: {url: 'file:/missing'}\nnetwork: {proxy: '{{ .secrets.url }}'}")
	assert.Equal(t, 1, h.Apply().Code)
	assert.Equal(t, "blocked", h.Status().Step("downloads.tool").State)

	t.Log("a plan reads through the proxy with the CA, and changes nothing")
	configure(trusting(first) + fmt.Sprintf("\nvars: {text: {from: 'https://%s:%s/tool'}}\nfiles: {copy: {path: /opt/copy, template: 'got {{ .vars.text }}'}}", name, port))
	plan := h.MustRun("bootagent", "plan")
	assert.Contains(t, plan, "have the system trust CN=First CA")
	assert.Contains(t, plan, "got tool")
	assert.False(t, systemTrusts())

	h.MustApply()
	assert.True(t, systemTrusts())
	assert.Empty(t, h.MustApply().Changed())

	t.Log("a certificate that is not valid yet is retried, with a hint")
	certificate.Store(second.Issue(time.Now().Add(time.Hour), name))
	configure(trusting(second))
	apply := h.Start("bootagent", "apply")
	apply.WaitOutput("check this machine's clock")
	certificate.Store(second.Issue(time.Now().Add(-time.Minute), name))
	require.Zero(t, apply.Wait().Code)

	t.Log("a CA that the config no longer names is no longer trusted")
	assert.True(t, systemTrusts())
	certificate.Store(first.Issue(time.Now().Add(-time.Minute), name))
	assert.False(t, systemTrusts())
	assert.Empty(t, h.Leaks("typed-password", "wrong-password"))
	h.Configure("version: 1")
	h.MustApply("--prune")
	assert.NotContains(t, h.ReadFile("/etc/ssl/certs/ca-certificates.crt"), second.PEM)
	assert.Empty(t, h.Sh("find /etc/ssl /usr/local/share/ca-certificates -name '*bootagent-*' -o -name ca-bundle.pem"))
}

func TestNetworkReachesMetadataOverIPv6BesideADeadProxy(t *testing.T) {
	t.Parallel()
	h := testhost.New(t, testhost.Options{})
	cloud := h.UseGCP()
	cloud.Metadata.SetAttribute("pool", "blue")
	h.AddPeer() // For an address that is not loopback, which no proxy is ever used for.
	h.Setenv("GCE_METADATA_HOST", h.ServeAt("["+testhost.HostIPv6+"]:0", cloud.Metadata).Addr)
	h.Setenv("HTTP_PROXY", "http://127.0.0.1:9")
	h.Configure(`
version: 1
network: {proxy: "http://127.0.0.1:9"}
vars: {pool: {from: "gce:instance/attributes/pool", timeout: 30s}}
files: {pool: {path: /etc/pool, template: "{{ .vars.pool }}"}}
`)
	assert.Equal(t, 1, h.MustApply().Step("vars.pool").Attempts)
	assert.Equal(t, "blue", h.ReadFile("/etc/pool"))
}
