package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"bootagent/internal/bootstrap"
	"bootagent/internal/bootstrap/steptest"
)

// An agent that was killed between the two would have its own report taken for the previous boot's.
func TestTheHistoryIsNotWrittenBeforeTheStatus(t *testing.T) {
	steps := steptest.New(t, func() []bootstrap.Section { return nil })
	a, engine := &Agent{Log: steps.Env.Log, State: steps.Env.State, Run: steps.Env.Run}, steps.Engine("{}")
	hasHistory := func() bool {
		found, _ := a.State.Load(bootsKind, latestBoot, &Status{})
		return found
	}

	a.writing.Lock()
	stop := make(chan func())
	go func() { stop <- a.publishStatus(engine) }()
	assert.Never(t, hasHistory, 300*time.Millisecond, 10*time.Millisecond)
	a.writing.Unlock()
	(<-stop)()
	assert.True(t, hasHistory())
}
