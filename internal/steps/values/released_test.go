package values

import (
	"testing"

	"bootagent/internal/state/statetest"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	statetest.RequireWhole[consumed](t, consumedKind)
}
