package managed

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bootagent/internal/health"
	"bootagent/internal/host/systemd"
	"bootagent/internal/retry"
	"bootagent/internal/service"
)

const (
	// settleTime is how long a process must last to count as up. systemd calls one active that is about to exit.
	settleTime = 300 * time.Millisecond
	// crashLimit is how many automatic restarts a step waits through before it gives up.
	crashLimit = 2
)

// AwaitReady waits until the unit is up and its probe passes, and leaves both to the health port.
func (in *Installed) AwaitReady(ctx context.Context, spec service.Spec, prober *health.Prober) error {
	client, entry := in.client, in.unit.entry()
	first, err := client.Status(ctx, entry)
	if err != nil {
		return err
	}
	running := func(ctx context.Context) error {
		if isUp, err := client.HasBeenUp(ctx, entry, settleTime); isUp || err != nil {
			return err
		}
		status, err := client.Status(ctx, entry)
		if err != nil {
			return err
		}
		return verdict(status, first.Restarts)
	}
	if in.queued {
		spec.Monitor(in.task, prober, running)
		return nil
	}
	err = spec.AwaitReady(ctx, in.task, prober, running)
	if err == nil || errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	if _, isDown := errors.AsType[downError](err); isDown {
		return errors.New(client.Explain(ctx, entry))
	}
	return fmt.Errorf("%w; %s", err, client.Explain(ctx, entry))
}

type downError struct{ status systemd.Status }

func (e downError) Error() string { return e.status.String() }

// verdict is nil for a unit that is up, and transient for one that may still come up.
func verdict(status systemd.Status, earlierRestarts int) error {
	switch {
	case status.IsActive() && status.MainPID != 0 && status.Uptime < settleTime:
		return retry.After(errors.New(status.Name+" has only just started"), settleTime-status.Uptime)
	case status.IsActive(), status.HasRun():
		return nil
	case status.IsAtRest(), status.Restarts-earlierRestarts >= crashLimit:
		return downError{status}
	}
	return retry.Transient(downError{status})
}
