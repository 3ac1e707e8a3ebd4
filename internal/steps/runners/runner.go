package runners

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/secrets"
)

// runner is the step of either kind.
type runner interface {
	bootstrap.Step
	bootstrap.Worker
	bootstrap.Registered
}

// startsAfter keeps the network and Docker up at shutdown until the runner's jobs have ended.
const startsAfter = "network.target network-online.target docker.service"

var errJobsRunning = errors.New("jobs are still running")

// jobsOutlasted is the error of a wait for jobs that ctx has ended.
func jobsOutlasted(ctx context.Context) error { return fmt.Errorf("%w: %w", errJobsRunning, ctx.Err()) }

// trimmed drops the line break that a token often gains on its way into a store.
func trimmed(token secrets.Value) secrets.Value {
	return secrets.New(strings.TrimSpace(token.Reveal()))
}

func logClone(task *bootstrap.Task, source string) {
	task.Log.Info("this disk comes from the instance " + source + ", whose runner is left alone")
}
