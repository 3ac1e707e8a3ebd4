package agent

import (
	"context"
	"errors"

	"bootagent/internal/bootstrap"
	"bootagent/internal/retry"
)

// AwaitStatus waits until the boot is ready, or has failed and done all that it still could.
// With an error, it returns the last status that it saw, if any.
func AwaitStatus(ctx context.Context, runDir string) (Status, error) {
	for {
		status, err := ReadStatus(runDir)
		switch {
		case errors.Is(err, ErrNoStatus):
		case err != nil:
			return status, err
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
			if err == nil {
				err = errors.New("the boot is still going on; wait again, or raise --timeout")
			}
			return status, err
		}
	}
}
