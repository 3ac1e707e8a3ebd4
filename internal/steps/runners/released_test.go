package runners

import (
	"testing"

	"bootagent/internal/state/statetest"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	statetest.RequireWhole[registration](t, registrationKind)
	statetest.RequireWhole[githubRecord](t, githubKind)
}
