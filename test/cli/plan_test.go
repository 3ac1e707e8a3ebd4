package cli

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPlanTellsWhatIsNotKnownYetFromWhatFails(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", `
version: 1
secrets:
  made: file:$DIR/made
files:
  user: {path: $DIR/user, template: "{{ .secrets.made }}"}
  made: {path: $DIR/made, content: "hello\n"}
  later: {path: $DIR/later, content: x, after: files.user}
  off: {path: $DIR/off, content: x, when: false}
`)
	outlooks := func(code int, args ...string) (found []string) {
		var plan struct {
			Steps []struct{ ID, Outlook string }
		}
		r := s.run(append([]string{"plan", "--json"}, args...)...)
		require.Equal(t, code, r.code, r.stdout+r.stderr)
		require.NoError(t, json.Unmarshal([]byte(r.stdout), &plan))
		for _, step := range plan.Steps {
			found = append(found, step.ID+" "+step.Outlook)
		}
		return found
	}
	assert.Equal(t, []string{"files.made changes", "secrets.made unknown", "files.user unknown", "files.later changes", "files.off skipped"}, outlooks(0))
	text := s.mustRun("plan").stdout
	assert.Contains(t, text, "    +hello\n")
	assert.Contains(t, text, "secrets.made\n  ? cannot be looked at until after files.made\n")

	s.write("absent.yaml", `secrets: {made: "file:$DIR/nobody-makes-this"}`)
	assert.Subset(t, outlooks(1, "-c", "config.yaml", "-c", "absent.yaml"), []string{"secrets.made fails", "files.user blocked", "files.made changes"})
	assert.NoDirExists(t, s.path("state"))
	assert.NoDirExists(t, s.path("run"))

	s.mustRun("apply")
	assert.Equal(t, "Nothing to change.\n", s.mustRun("plan").stdout)
	s.write("new.yaml", `files: {made: {content: other}}`)
	assert.Contains(t, outlooks(0, "-c", "config.yaml", "-c", "new.yaml"), "files.user unknown", "its value is about to change")
}

func TestTheGraphNeedsNoMachine(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", `
version: 1
vars: {name: x}
secrets: {token: "env:NOT_SET"}
disks: {data: {device: "pd:data", mount: /mnt/data}}
files: {end: {path: "/mnt/data/{{ .vars.name }}", template: "{{ .secrets.token }}", optional: true}}
`)
	assert.Equal(t, `flowchart LR
  s1(["secrets.token"])
  s2["disks.data"]
  s3["files.end (optional)"]
  s2 --> s3
  s1 --> s3
`, s.mustRun("plan", "--mermaid").stdout)
}

func TestAPlanHidesASecretThatAFileNoLongerGets(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("token", "canary-token")
	s.write("config.yaml", `version: 1
secrets: {token: "file:$DIR/token"}
files:
  whole: {path: $DIR/whole, template: "{{ .secrets.token }}", mode: "0644"}
  line: {path: $DIR/lines, line: "token={{ .secrets.token }}", mode: "0644"}
`)
	s.mustRun("apply")
	s.write("config.yaml", `version: 1
files:
  whole: {path: $DIR/whole, content: none}
  line: {path: $DIR/lines, line: other}
`)
	plan := s.mustRun("plan").stdout
	assert.Contains(t, plan, "[redacted]")
	assert.NotContains(t, plan, "canary")
}
