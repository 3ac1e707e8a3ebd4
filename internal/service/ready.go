package service

import (
	"context"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/health"
)

const runningTimeout = 10 * time.Second

// Monitor leaves running and the ready probe to the health port as a workload, and returns them as one check.
func (s Spec) Monitor(task *bootstrap.Task, prober *health.Prober, running func(context.Context) error) func(context.Context) error {
	check := func(ctx context.Context) error {
		bounded, cancel := context.WithTimeout(ctx, runningTimeout)
		defer cancel()
		if err := running(bounded); err != nil || s.Ready == nil {
			return err
		}
		return prober.Check(ctx, *s.Ready)
	}
	task.Monitor(bootstrap.Probe{Check: check, Grace: task.Timeout})
	return check
}

// AwaitReady is Monitor, and waits until the check passes. A transient error from running means
// "not yet"; any other ends the wait.
func (s Spec) AwaitReady(ctx context.Context, task *bootstrap.Task, prober *health.Prober, running func(context.Context) error) error {
	check := s.Monitor(task, prober, running)
	if task.DryRun {
		return nil
	}
	return task.Await(ctx, "it to be ready", func() error { return check(ctx) })
}
