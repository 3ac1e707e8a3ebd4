package cli

import (
	"crypto/sha512"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/standin/origin"
)

func TestPinFillsInChecksAndUpdates(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	files := origin.New()
	server := httptest.NewServer(files)
	defer server.Close()
	intel, arm, data := files.Put("/1/amd64-x86_64", []byte("intel")), files.Put("/1/arm64-aarch64", []byte("arm")), files.Put("/data", []byte("data"))
	s.env = append(s.env, "TOKEN=canary-token")
	const config = `version: 1 # kept
vars: {version: 1, build: "{{ .host.arch }}-{{ .host.machine }}", pool: {from: "env:NOT_SET", default: x}}
secrets: {token: "env:TOKEN"}
downloads:
  tool:
    url: $URL/{{ .vars.version }}/{{ .vars.build }}%s
    path: $DIR/tool
  data: { url: "$URL/data", %sheaders: {Authorization: "{{ .secrets.token }}"}, path: $DIR/data }
  long: { url: "$URL/data", sha512: "%s", path: $DIR/long }
`
	fill := func(args ...any) string {
		return strings.NewReplacer("$URL", server.URL, "$DIR", s.dir).Replace(fmt.Sprintf(config, args...))
	}
	s.write("real.yaml", fill("", "", ""))
	require.NoError(t, os.Chmod(s.path("real.yaml"), 0o640))
	require.NoError(t, os.Symlink("real.yaml", s.path("config.yaml")))

	s.mustRun("pin", "config.yaml")
	pinned := fill("\n    sha256:\n      amd64: "+intel+"\n      arm64: "+arm, "sha256: "+data+", ", fmt.Sprintf("%x", sha512.Sum512([]byte("data"))))
	assert.Equal(t, pinned, s.read("real.yaml"))
	info, err := os.Stat(s.path("real.yaml"))
	require.NoError(t, err)
	assert.EqualValues(t, 0o640, info.Mode())
	assert.Equal(t, 2, files.Requests("/data"), "once with the header and once without, for both architectures")
	assert.NoDirExists(t, s.path("state"))
	s.mustRun("apply")
	assert.NotContains(t, s.mustRun("pin").stdout, "Wrote")

	replaced := files.Put("/1/arm64-aarch64", []byte("replaced"))
	refused := s.run("pin")
	assert.Equal(t, 1, refused.code)
	assert.Contains(t, refused.stderr, "arm64 "+arm+", but the file has "+replaced)
	assert.Equal(t, pinned, s.read("real.yaml"))
	assert.Contains(t, s.mustRun("pin", "--update").stdout, "in place of "+arm)
	assert.Equal(t, strings.Replace(pinned, arm, replaced, 1), s.read("real.yaml"))
}

func TestPinRefusesWhatItCannotVouchFor(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	files := origin.New()
	server := httptest.NewServer(files)
	defer server.Close()
	files.Put("/page", []byte("<!DOCTYPE html><title>Sign in</title>"))
	intel := files.Put("/amd64", []byte("intel"))
	for address, want := range map[string]string{
		"/page":                "HTML page",
		"/{{ .host.arch }}":    "for arm64",
		"/{{ .host.os }}":      "depends on .host.os",
		"/{{ .secrets.none }}": "NOT_SET",
	} {
		config := fmt.Sprintf("version: 1\nsecrets: {none: \"env:NOT_SET\"}\ndownloads: {a: {url: %q, path: /a}}\n", server.URL+address)
		s.write("config.yaml", config)
		r := s.run("pin")
		assert.Equal(t, 1, r.code, address)
		assert.Contains(t, r.stderr, want)
		assert.Equal(t, config, s.read("config.yaml"))
	}

	s.write("base.yaml", "version: 1\ndownloads: {a: {url: replaced, path: /a}}\n")
	s.write("over.yaml", "downloads:\n  a:\n    url: "+server.URL+"/{{ .host.arch }}\n")
	s.mustRun("pin", "base.yaml", "over.yaml", "--arch", "amd64")
	assert.True(t, strings.HasSuffix(s.read("over.yaml"), "    sha256:\n      amd64: "+intel+"\n"), s.read("over.yaml"))
	assert.NotContains(t, s.read("base.yaml"), "sha256")

	assert.Equal(t, 2, s.run("pin", "--arch", "riscv64").code)
	assert.Equal(t, 2, s.run("pin", "absent.yaml").code)
}
