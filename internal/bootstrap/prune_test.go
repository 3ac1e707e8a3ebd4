package bootstrap_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/bootstrap"
	"bootagent/internal/bootstrap/steptest"
)

func TestAWaitWhilePruningShowsInTheReport(t *testing.T) {
	var engine *bootstrap.Engine
	var during string
	prune := func(_ context.Context, task *bootstrap.Task, _ []string) error {
		defer task.Waiting("running jobs to end")()
		during = engine.Report().Pruning
		return nil
	}
	engine = steptest.New(t, func() []bootstrap.Section { return []bootstrap.Section{{Name: "runners", Prune: prune}} }).Engine("{}")
	_, err := engine.Prune(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "waiting for running jobs to end", during)
	assert.Empty(t, engine.Report().Pruning)
}
