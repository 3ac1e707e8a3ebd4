package host

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"bootagent/test/testhost"
)

func TestCommands(t *testing.T) {
	t.Parallel()
	h := testhost.New(t, testhost.Options{})
	const canary = "command-canary-8f3a1c"
	h.WriteFile("/srv/token", canary, 0o600)
	h.Setenv("AGENTS_OWN", "leaked")
	h.Configure(`
version: 1
secrets: { token: "file:/srv/token" }
commands:
  report:
    run: [report, --input=/srv/input, "$HOME"]
    user: worker
    working_dir: /home/worker
    environment: { TOKEN: "{{ .secrets.token }}" }
    stdin: "in {{ .secrets.token }}"
  each_boot: { run: [sh, -c, "echo >>/srv/boots"] }
  each_instance: { run: [sh, -c, "echo >>/srv/instances"], once: instance }
files:
  input: { path: /srv/input, content: input }
  report:
    path: /usr/local/bin/report
    mode: "0755"
    content: |
      #!/bin/sh
      echo "$(id -Gn)|$HOME|$USER|$PWD|$2|$AGENTS_OWN|$(cat /srv/input)|$TOKEN|$(cat)" | tee seen
users:
  worker: { groups: [adm] }
`)
	result := h.Apply()
	assert.Zero(t, result.Code, result)
	const seen = "worker adm|/home/worker|worker|/home/worker|$HOME||input|"
	assert.Equal(t, seen+canary+"|in "+canary+"\n", h.ReadFile("/home/worker/seen"))
	assert.Contains(t, result.Output(), seen+"[redacted]|in [redacted]")
	assert.Empty(t, h.Leaks(canary))
	assert.Empty(t, h.MustApply().Changed())

	runs := func() [2]int { return [2]int{len(h.ReadFile("/srv/boots")), len(h.ReadFile("/srv/instances"))} }
	h.Reboot()
	h.MustApply()
	assert.Equal(t, [2]int{2, 1}, runs())

	t.Log("a clone has another identity")
	h.PowerOff()
	h.WriteFile("/etc/machine-id", strings.Repeat("c", 32)+"\n", 0o444)
	h.Boot()
	h.MustApply()
	assert.Equal(t, [2]int{3, 2}, runs())

	t.Log("programs that cannot start")
	h.WriteFile("/run/tool", "#!/bin/sh\n", 0o755)
	h.WriteFile("/srv/orphan", "#!/bin/absent\n", 0o755)
	h.WriteFile("/srv/text", "echo\n", 0o755)
	h.Configure("version: 1\ncommands: {a: {run: [/run/tool]}, b: {run: [/srv/orphan]}, c: {run: [/srv/text]}, d: {run: [/srv/none]}}")
	assert.Equal(t, 1, h.Apply().Code)
	status := h.Status()
	for name, reason := range map[string]string{"a": "mounted noexec", "b": "interpreter", "c": "no #! line", "d": "does not exist"} {
		assert.Contains(t, status.Step("commands."+name).Error, reason)
	}
}
