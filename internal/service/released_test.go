package service

import (
	"testing"

	"bootagent/internal/bootstrap"
	"bootagent/internal/state/statetest"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	statetest.RequireWhole[[]bootstrap.Input](t, inputsKind)
}
