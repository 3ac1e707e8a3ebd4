package disks

import (
	"testing"

	"bootagent/internal/state/statetest"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	statetest.RequireWhole[intent](t, intents)
	statetest.RequireWhole[struct{}](t, formattedVolumes)
}
