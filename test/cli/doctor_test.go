package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/standin/fault"
	"bootagent/test/standin/origin"
)

// doctorStates returns the state of each subject.
func doctorStates(s *sandbox, code int, args ...string) map[string]string {
	s.t.Helper()
	var report struct {
		Checks []struct{ Subject, State string }
	}
	r := s.run(append([]string{"doctor", "--json"}, args...)...)
	require.Equal(s.t, code, r.code, r.stdout+r.stderr)
	require.NoError(s.t, json.Unmarshal([]byte(r.stdout), &report))
	assert.NotContains(s.t, r.stdout, "canary")
	states := map[string]string{}
	for _, check := range report.Checks {
		states[check.Subject] = check.State
	}
	return states
}

func TestDoctorChecksOnlyWhatTheConfigNeeds(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", "version: 1\nfiles: {a: {path: $DIR/a, content: a}}\n")
	for subject := range doctorStates(s, 0) {
		assert.Regexp(t, `^(config$|mount /)`, subject)
	}
	assert.NoFileExists(t, s.path("a"))
	assert.NoDirExists(t, s.path("state"))

	s.write("config.yaml", "version: 1\nsecrets: {token: \"canary\n")
	assert.Equal(t, "failed", doctorStates(s, 1, "--bundle", "bundle.tar.gz")["config"])
	assert.FileExists(t, s.path("bundle.tar.gz"))
	assert.Contains(t, s.run("doctor", "--bundle", s.dir).stderr, "not a regular file")
}

func TestDoctorFindsEachFaultAtOnce(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	files := origin.New()
	faults := fault.New(files)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
		faults.ServeHTTP(w, r)
	}))
	defer server.Close()
	digest := files.Put("/tool", []byte("tool"))
	files.Put("/page", []byte("<html>"))
	s.env = append(s.env, "TOKEN=canary-token")
	s.write("config.yaml", strings.NewReplacer("$URL", server.URL, "$SUM", digest).Replace(`
version: 1
secrets: {token: "env:TOKEN", absent: "env:NOT_SET"}
downloads:
  mirrored: {url: [$URL/dead, "$URL/tool?key={{ .secrets.token }}"], sha256: $SUM, path: $DIR/tool, mode: "0755"}
  page: {url: $URL/page, sha256: $SUM, path: $DIR/page}
  blocked: {url: "$URL/{{ .secrets.absent }}", sha256: $SUM, path: $DIR/blocked}
commands:
  missing: {run: [no-such-program]}
  coming: {run: [$DIR/tool]}
`))
	assert.Subset(t, doctorStates(s, 1), map[string]string{
		"secrets.token": "ok", "secrets.absent": "failed", "downloads.blocked": "unchecked", "clock": "failed",
		server.URL + "/tool": "ok", server.URL + "/dead": "warning", server.URL + "/page": "failed",
		"tool no-such-program": "failed", "tool " + s.path("tool"): "warning",
	})

	faults.Always(fault.Any, fault.Stall())
	s.write("config.yaml", "version: 1\nvars: {silent: {from: "+server.URL+"/tool}}\n")
	assert.Equal(t, "failed", doctorStates(s, 1, "--timeout", "1s")["vars.silent"])
}
