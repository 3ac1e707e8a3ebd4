package aws

import (
	"context"
	"slices"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/cenkalti/backoff/v4"

	"bootagent/internal/retry"
)

const (
	// batchSize is the most that GetParameters takes.
	batchSize = 10
	// gatherTime is how long a read waits for company.
	gatherTime = 25 * time.Millisecond
	// Holds grow slowly, or the unluckiest VM of a fleet would still be waiting long after the limit is free.
	firstHold, holdGrowth = 900 * time.Millisecond, 1.1
)

// parameterQueue batches one region's reads: a whole account gets 40 calls a second, and a fleet boots at once.
type parameterQueue struct {
	cfg sdk.Config

	mu   sync.Mutex
	open *batch
	// Once throttled, the queue holds the next batch for longer than the steps take to retry.
	// Each step has its own jitter, so they would otherwise come back as one call each.
	holds     backoff.BackOff
	heldUntil time.Time
}

type batch struct {
	names    []string
	waiting  int
	cancel   context.CancelFunc
	done     chan struct{}
	readings map[string]reading
}

func (c *Client) queueFor(cfg sdk.Config) *parameterQueue {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queues[cfg.Region] == nil {
		c.queues[cfg.Region] = &parameterQueue{cfg: cfg, holds: retry.GrowingBy(holdGrowth, firstHold, 20*time.Second)}
	}
	return c.queues[cfg.Region]
}

func (q *parameterQueue) read(ctx context.Context, name string) reading {
	b := q.join(name)
	defer q.leave(b)
	select {
	case <-b.done:
		return b.readings[name]
	case <-ctx.Done():
		return reading{err: ctx.Err()}
	}
}

func (q *parameterQueue) join(name string) *batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open == nil || len(q.open.names) == batchSize && !slices.Contains(q.open.names, name) {
		// The call belongs to no one step: it ends when the last of them has left.
		ctx, cancel := context.WithCancel(context.Background())
		q.open = &batch{cancel: cancel, done: make(chan struct{})}
		go q.send(ctx, q.open, max(gatherTime, time.Until(q.heldUntil)))
	}
	if !slices.Contains(q.open.names, name) {
		q.open.names = append(q.open.names, name)
	}
	q.open.waiting++
	return q.open
}

func (q *parameterQueue) leave(b *batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if b.waiting--; b.waiting == 0 {
		b.cancel()
		if q.open == b {
			q.open = nil
		}
	}
}

func (q *parameterQueue) send(ctx context.Context, b *batch, delay time.Duration) {
	if retry.Sleep(ctx, delay) != nil {
		return
	}
	q.mu.Lock()
	if q.open == b {
		q.open = nil
	}
	q.mu.Unlock()

	b.readings = getParameters(ctx, q.cfg, b.names)
	throttled := slices.ContainsFunc(b.names, func(name string) bool { return isThrottled(b.readings[name].err) })

	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case time.Now().Before(q.heldUntil): // A batch sent beside this one has set the hold.
	case throttled:
		q.heldUntil = time.Now().Add(q.holds.NextBackOff())
	default:
		q.holds.Reset()
	}
	close(b.done)
}
