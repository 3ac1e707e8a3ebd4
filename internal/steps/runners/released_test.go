package runners

import (
	"testing"

	"bootagent/internal/state/statetest"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	statetest.RequireWhole[gitlabRecord](t, gitlabKind)
	statetest.RequireWhole[githubRecord](t, githubKind)
}
