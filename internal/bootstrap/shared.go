package bootstrap

import (
	"context"
	"sync"
)

// sharedReads holds what the steps of one pass have read.
type sharedReads struct {
	reads sync.Map
}

type sharedRead[T any] struct {
	// turn is a lock whose wait can be cancelled.
	turn  chan struct{}
	value T
	done  bool
}

// Shared calls read once for each key in a pass, and gives its result to every step that asks, so
// that the fields of one secret share a version. An error is not kept: the next caller reads again.
// A key must always be used with the same type.
func Shared[T any](ctx context.Context, task *Task, key string, read func() (T, error)) (value T, err error) {
	stored, _ := task.shared.reads.LoadOrStore(key, &sharedRead[T]{turn: make(chan struct{}, 1)})
	shared := stored.(*sharedRead[T])
	select {
	case shared.turn <- struct{}{}:
		defer func() { <-shared.turn }()
	case <-ctx.Done():
		return value, ctx.Err()
	}
	if !shared.done {
		shared.value, err = read()
		shared.done = err == nil
	}
	return shared.value, err
}
