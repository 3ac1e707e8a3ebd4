package bootstrap

import (
	"testing"

	"bootagent/internal/state/statetest"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	statetest.RequireWhole[private](t, privateKind)
}
