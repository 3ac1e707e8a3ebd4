package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDrainAndUndoWaitForTheService(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", `version: 1
lifecycle: {on_stop: [{run: [sh, -c, "echo stopped >> $DIR/actions"]}]}
`)
	s.start("run")
	s.mustRun("status", "--wait")
	assert.Contains(t, s.mustRun("drain", "--undo").stdout, "not drained")
	assert.Contains(t, s.run("run").stderr, "another bootagent run")
	for range 2 {
		s.mustRun("drain")
		s.mustRun("drain")
		assert.Equal(t, "draining", s.status().State)
		assert.Equal(t, 1, s.run("apply").code)
		assert.Contains(t, s.mustRun("drain", "--undo").stdout, "back at work")
		assert.Equal(t, "ready", s.status().State)
	}
	assert.Equal(t, "stopped\nstopped\n", s.read("actions"), "once for each drain")
	assert.Equal(t, 2, s.run("drain", "--undo", "--timeout", "1s").code)
	assert.Equal(t, 2, s.run("drain", "--timeout", "-1s").code)
}
