package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bootagent/internal/retry"
)

// Waiting shows why the step waits, such as "the disk to attach", until done is called.
func (t *Task) Waiting(what string) (done func()) {
	reason := t.Redactor.Redact("waiting for " + what)
	t.Log.Info(reason, "event", "wait")
	t.update(func(r *StepReport) { r.Waiting = reason })
	return func() { t.update(func(r *StepReport) { r.Waiting = "" }) }
}

// Await calls check, often at first, until it returns nil or an error that is not transient.
// A transient error means "not yet", and is the reason in the status and at the timeout.
// Unlike a retry, the wait is one line in the log and one attempt. A dry run checks only once.
func (t *Task) Await(ctx context.Context, what string, check func() error) error {
	err := check()
	if err == nil || !retry.IsTransient(err) {
		return err
	}
	if t.DryRun {
		return retry.Permanent(fmt.Errorf("would wait for %s: %w", what, err))
	}
	defer t.Waiting(what)()
	began := time.Now()
	for shown := ""; ; {
		if reason := t.Redactor.Redact(fmt.Sprintf("waiting for %s: %v", what, err)); reason != shown {
			t.update(func(r *StepReport) { r.Waiting = reason })
			shown = reason
		}
		// Noticing late adds at most a tenth to the wait.
		pause := min(max(time.Since(began)/10, 20*time.Millisecond), time.Second)
		if retry.Sleep(ctx, retry.Delay(err)+pause) != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		next := check()
		if ctx.Err() != nil && errors.Is(next, ctx.Err()) {
			continue // The earlier error says more.
		}
		if err = next; err == nil || !retry.IsTransient(err) {
			return err
		}
	}
}
