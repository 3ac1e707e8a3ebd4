package users

import (
	"testing"

	"bootagent/internal/state/statetest"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	statetest.RequireWhole[grants](t, grantsKind)
	statetest.RequireWhole[numberRecord](t, "uids")
	statetest.RequireWhole[numberRecord](t, "gids")
}
