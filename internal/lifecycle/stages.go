package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/retry"
)

// lastGrace is what a workload gets to stop in when there is no time left.
const lastGrace = 2 * time.Second

var errOutOfTime = errors.New("its time ran out")

func (p *path) awaitJobs(ctx context.Context, workers []member[bootstrap.Worker]) bool {
	bounded, cancel := p.within(ctx, limit{end: func(b budget) time.Time { return b.jobs }, least: time.Second})
	defer cancel()
	together(workers, func(w member[bootstrap.Worker]) {
		w.task.KeepsRegistration = p.notices().keepRegistration()
		if err := try(bounded, w.task, w.step.Drain, 2*time.Minute); ctx.Err() == nil {
			p.note(w.task, "wait for its jobs", err)
		}
	})
	return ctx.Err() == nil
}

func (p *path) abortJobs(ctx context.Context, workers []member[bootstrap.Worker]) bool {
	l := limit{end: func(b budget) time.Time { return b.abort }, least: time.Second, most: 2 * time.Minute}
	together(workers, func(w member[bootstrap.Worker]) { p.finish(ctx, l, w.task, "stop", w.step.Stop) })
	return true
}

func (p *path) act(ctx context.Context, key string, action Action) bool {
	l := limit{end: func(b budget) time.Time { return b.actions }, least: 250 * time.Millisecond, most: action.timeout()}
	p.finish(ctx, l, p.engine.Task(StepID), key, func(ctx context.Context, task *bootstrap.Task) error {
		return retry.Permanent(action.do(ctx, task, p.Prober)) // It may not be safe to repeat.
	})
	return true
}

func (p *path) stopWorkloads(ctx context.Context, stoppers []member[bootstrap.Stopper]) bool {
	stoppers = slices.DeleteFunc(stoppers, func(s member[bootstrap.Stopper]) bool {
		_, isWorker := s.step.(bootstrap.Worker)
		return isWorker
	})
	for i, s := range stoppers {
		if ctx.Err() != nil {
			return false
		}
		// One that is slow to stop must leave the later ones their shares of the reserve.
		end := func(b budget) time.Time {
			share := b.stop.Sub(b.actions) / time.Duration(len(stoppers))
			return b.stop.Add(-share * time.Duration(len(stoppers)-1-i))
		}
		if !p.finish(ctx, limit{end: end, least: lastGrace}, s.task, "stop", s.step.Stop) {
			// A more urgent notice may have cut a long grace period off.
			p.finish(ctx, limit{end: end, least: lastGrace, most: lastGrace}, s.task, "stop", s.step.Stop)
		}
	}
	return true
}

// deregister is done again at the next notice if it fails, since an orphan outlasts the VM.
func (p *path) deregister(ctx context.Context, registered []member[bootstrap.Registered]) bool {
	l := limit{end: func(b budget) time.Time { return b.deregister }, least: 10 * time.Second, most: 2 * time.Minute}
	var failed atomic.Bool
	together(registered, func(r member[bootstrap.Registered]) {
		if !p.finish(ctx, l, r.task, "deregister", r.step.Deregister) {
			failed.Store(true)
		}
	})
	return !failed.Load()
}

func (p *path) release(ctx context.Context, disks []member[bootstrap.Releaser]) bool {
	l := limit{end: func(b budget) time.Time { return b.release }, least: 2 * time.Second, most: 30 * time.Second}
	for _, disk := range disks {
		if ctx.Err() != nil {
			return false
		}
		p.finish(ctx, l, disk.task, "release", disk.step.Release)
	}
	return true
}

type method = func(context.Context, *bootstrap.Task) error

// finish runs a method to its end or its limit, even if ctx ends: a restart of the agent must not cut a grace period short.
func (p *path) finish(ctx context.Context, l limit, task *bootstrap.Task, what string, do method) (ok bool) {
	ctx, cancel := p.within(context.WithoutCancel(ctx), l)
	defer cancel()
	// A step fits its grace period to the deadline.
	ctx, expire := context.WithTimeout(ctx, l.from(time.Now(), p.budget()))
	defer expire()
	err := try(ctx, task, do, cmp.Or(l.most, 5*time.Second))
	p.note(task, what, err)
	return err == nil
}

// try retries a method for as long as patience from its first failure, so that one which keeps
// failing does not use up a long drain.
func try(ctx context.Context, task *bootstrap.Task, do method, patience time.Duration) error {
	var firstFailure time.Time
	err := retry.Do(ctx, func() error {
		err := task.Call(ctx, do)
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		} else if time.Since(firstFailure) > patience {
			return retry.Permanent(err)
		}
		return err
	}, func(err error, wait time.Duration) {
		task.Log.Warn(fmt.Sprintf("trying again in %s: %v", wait.Round(time.Millisecond), err), "event", "retry")
	})
	switch {
	case err == nil || ctx.Err() == nil:
		return err
	case errors.Is(err, ctx.Err()):
		return errOutOfTime
	}
	return fmt.Errorf("%w: %w", errOutOfTime, err)
}

func together[T any](items []T, do func(T)) {
	var all sync.WaitGroup
	for _, item := range items {
		all.Go(func() { do(item) })
	}
	all.Wait()
}
