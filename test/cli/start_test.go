package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAStartCollectsNoGarbageUnlessTheUserSetsThePace(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.env = append(s.env, "GODEBUG=gctrace=1")
	assert.Empty(t, s.mustRun("version").stderr)

	s.env = append(s.env, "GOGC=10")
	assert.Contains(t, s.mustRun("version").stderr, "gc 1 ")
}
