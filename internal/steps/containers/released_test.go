package containers

import (
	"testing"

	"bootagent/internal/state/statetest"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	statetest.RequireWhole[entryRecord](t, entryKind)
}
