// Package retry is the agent's one retry policy: exponential backoff with jitter, until a deadline.
// Clients make single attempts and mark their errors; the scheduler calls Do around each step.
package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	firstDelay   = 100 * time.Millisecond
	longestDelay = 10 * time.Second
)

// Do calls try until it succeeds, fails for good, or ctx ends. It calls notify before each wait.
// When ctx ends, the error is the last one that gave a reason.
func Do(ctx context.Context, try func() error, notify func(err error, wait time.Duration)) error {
	delays := Backoff(firstDelay, longestDelay)
	var last error
	for {
		err := try()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil && last != nil && errors.Is(err, ctx.Err()):
			return last
		case ctx.Err() != nil || !IsTransient(err):
			return err
		}
		last = err

		asked := Delay(err)
		if deadline, ok := ctx.Deadline(); ok && asked > 0 && asked > time.Until(deadline) {
			return fmt.Errorf("%w; the server asks for a wait of %s, which is past the timeout", err, asked.Round(time.Second))
		}
		// Jitter goes on top of the server's delay, or a fleet would come back as one.
		wait := asked + delays.NextBackOff()
		if notify != nil {
			notify(err, wait)
		}
		if Sleep(ctx, wait) != nil {
			return err
		}
	}
}

// Backoff returns jittered delays that grow from first to longest and never run out.
func Backoff(first, longest time.Duration) backoff.BackOff {
	return GrowingBy(backoff.DefaultMultiplier, first, longest)
}

// GrowingBy is Backoff with each delay longer than the last by a given factor.
func GrowingBy(factor float64, first, longest time.Duration) backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithMultiplier(factor),
		backoff.WithInitialInterval(first),
		backoff.WithMaxInterval(longest),
		backoff.WithMaxElapsedTime(0),
	)
}

// Sleep waits for d, or returns ctx's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
