package agent

import (
	"context"
	"errors"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/systemd"
	"bootagent/internal/retry"
)

var (
	errStillBooting  = errors.New("the boot is still going on; wait again, or raise --timeout")
	errStillStarting = errors.New("the service is still starting, so this status is an earlier agent's; see systemctl status bootagent, or raise --timeout")
)

// AwaitStatus waits until the boot is ready, or has failed and done all that it still could.
// It looks past a status that a starting service is about to replace.
// With an error, it returns the last status that it saw, if any.
func AwaitStatus(ctx context.Context, runDir string, manager *systemd.Client) (Status, error) {
	for isQueued := true; ; {
		// Before the read: once its job is gone, the service shows in the status.
		isQueued = isQueued && isServiceQueued(ctx, manager)
		status, err := ReadStatus(runDir)
		unfinished := errStillBooting
		switch {
		case errors.Is(err, ErrNoStatus):
			isQueued, unfinished = false, err // Whatever comes now is new.
		case err != nil:
			return status, err
		case isQueued || status.predatesService():
			unfinished = errStillStarting
		case status.State == bootstrap.Broken && status.Converging && status.IsAgentRunning():
		case status.State != bootstrap.Booting:
			return status, nil
		case !status.IsAgentRunning():
			// It may have finished between the read and the look.
			if again, err := ReadStatus(runDir); err == nil && again.PID == status.PID && again.State == bootstrap.Booting {
				return again, errors.New("the agent stopped before the boot was done; run bootagent apply, or see journalctl -u bootagent")
			}
		}
		if retry.Sleep(ctx, statusInterval/2) != nil {
			return status, unfinished
		}
	}
}

// isServiceQueued says no where systemd cannot be asked, and yes while it is too busy to answer.
func isServiceQueued(ctx context.Context, manager *systemd.Client) bool {
	// Even a wait of no time at all looks once.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	isQueued, _ := manager.IsAboutToStart(ctx, systemd.AgentUnit)
	return isQueued || ctx.Err() != nil
}
