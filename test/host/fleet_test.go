package host

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/fleet"
	"bootagent/test/testhost"
)

func TestFleetRollingUpdateLeavesOneRunnerForEachVM(t *testing.T) {
	t.Parallel()
	testhost.NeedRoot(t)
	census, err := fleet.RollingUpdate(3, 2)
	require.NoError(t, err)
	assert.Equal(t, fleet.Census{Created: 6, Runners: 3}, census)
}
