package cli

import (
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/standin/origin"
)

func TestBakeLeavesWhatDependsOnASecretADiskOrTheInstance(t *testing.T) {
	t.Parallel()
	s, files := newSandbox(t), origin.New()
	server := httptest.NewServer(files)
	defer server.Close()
	s.env = append(s.env, "TOKEN=a-long-secret", "POOL=blue")
	s.write("config.yaml", strings.ReplaceAll(`version: 1
vars: {release: "1.10", pool: {from: "env:POOL"}, alias: "{{ .host.name }}-a", dir: {from: "env:POOL"}}
secrets: {token: "env:TOKEN"}
disks: {data: {device: "label:absent", mount: $DIR/data, when: false}}
files:
  home: {path: $DIR/tools, directory: true, mode: "0750"}
  unneeded: {path: $DIR/unneeded, content: x}
  moving: {path: "$DIR/moving/{{ .vars.dir }}", directory: true}
downloads:
  plain: {FROM, path: "$DIR/tools/{{ .vars.release }}-{{ .host.os }}"}
  off: {FROM, path: $DIR/off, when: false}
  secret: {FROM, path: $DIR/secret, headers: {Authorization: "{{ .secrets.token }}"}}
  on_disk: {FROM, path: $DIR/data/tool}
  pooled: {FROM, path: "$DIR/pooled/{{ .vars.pool }}"}
  named: {FROM, path: "$DIR/named/{{ .vars.alias }}"}
  later: {FROM, path: $DIR/later, after: downloads.secret}
  under_unknown: {FROM, path: $DIR/moving/blue/tool}
`, "FROM", fmt.Sprintf(`url: "%s/tool", sha256: %s`, server.URL, files.Put("/tool", []byte("tool")))))

	s.mustRun("plan", "--bake")
	assert.Zero(t, files.Requests("/tool"))
	log := s.mustRun("apply", "--bake").stderr
	assert.ElementsMatch(t, []string{"files.home", "downloads.plain"}, s.status().Changed())
	assert.Equal(t, "pending", s.status().Step("secrets.token").State)
	for id, cause := range map[string]string{"secret": "secrets.token", "on_disk": "disks.data", "pooled": "vars.pool",
		"named": ".host.name", "later": "secrets.token", "under_unknown": "vars.dir"} {
		assert.Regexp(t, `downloads\.`+id+`\b.*depends on `+cause, log)
	}

	s.write("config.yaml", "version: 1\nfiles: {a: {path: $DIR/unneeded, content: x}}")
	assert.Contains(t, s.mustRun("apply", "--bake").stderr, "no package, download or image to bake")
	assert.NoFileExists(t, s.path("unneeded"))
	assert.Contains(t, s.mustRun("plan", "--bake", "--json").stdout, `"steps": []`)
}

func TestCleanRemovesSecretsAndNothingElse(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.env = append(s.env, "TOKEN=a-long-secret", "PATH=/usr/bin:/bin")
	s.write("shared", "mine=1\n")
	s.write("once", "a-consumed-secret")
	const config = `version: 1
secrets: {token: "env:TOKEN"}
files:
  plain: {path: $DIR/plain, content: x, mode: "0600"}
  line: {path: $DIR/shared, line: "token={{ .secrets.token }}"}
  set: {path: $DIR/set, children: {key: {template: "{{ .secrets.token }}"}}}
`
	s.write("config.yaml", strings.Replace(config, `}`, `, once: {from: "file:$DIR/once", consume: true}}`, 1)+`
  dropped: {path: $DIR/dropped, template: "{{ .secrets.once }}"}
  reused: {path: $DIR/reused, template: "{{ .secrets.token }}"}
`)
	s.mustRun("apply")
	s.write("config.yaml", config+"  reused: {path: $DIR/reused, content: public}\ncommands: {setup: {run: [\"true\"], once: instance}}")
	s.mustRun("apply")
	require.NoError(t, os.Mkdir(s.path("state/theirs"), 0o700))
	s.write("state/theirs/package.json", `{"version":"1.0.0"}`)
	key := s.read("state/agent/hash-key.json")

	assert.Contains(t, s.mustRun("clean", "--dry-run").stderr, "would remove "+s.path("dropped"))
	assert.Equal(t, "a-consumed-secret", s.read("dropped"))

	s.mustRun("clean")
	assert.NoFileExists(t, s.path("dropped"))
	assert.Empty(t, s.read("set/key"))
	assert.Equal(t, []string{"x", "public", "mine=1\n"}, []string{s.read("plain"), s.read("reused"), s.read("shared")})
	left, err := os.ReadDir(s.path("state"))
	require.NoError(t, err)
	require.Len(t, left, 1)
	assert.FileExists(t, s.path("state/theirs/package.json"))
	assert.Empty(t, s.status().State)
	assert.NotContains(t, s.mustRun("clean").stderr, "remove")

	s.mustRun("apply")
	assert.ElementsMatch(t, []string{"files.line", "files.set", "commands.setup"}, s.status().Changed())
	assert.Equal(t, "a-long-secret", s.read("set/key"))
	assert.NotEqual(t, key, s.read("state/agent/hash-key.json"))
}
