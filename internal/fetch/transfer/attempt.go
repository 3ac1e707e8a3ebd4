package transfer

import (
	"context"
	"io"
	"sync"

	"bootagent/internal/retry"
)

// perFile is how many connections one file may use.
const perFile = 8

// stream is a response with the whole file, which holds a connection of the budget.
type stream struct {
	body   io.ReadCloser
	hangUp context.CancelFunc
}

// attempt is one try at the missing bytes. A connection that fails leaves its piece to the others,
// so a server that allows only a few is no obstacle.
type attempt struct {
	*Transfer
	get       Get
	pieceSize int64
	abort     context.CancelCauseFunc

	mu      sync.Mutex
	failure error
}

// fetch gets the missing bytes, beginning with first if there is one.
func (t *Transfer) fetch(ctx context.Context, get Get, first *stream) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	a := &attempt{Transfer: t, get: get, pieceSize: endless, abort: abort}
	connections := 1
	if t.canResume() && t.object.isDivisible() && !t.serial {
		a.pieceSize = t.object.pieceSize()
		connections = int(min(perFile, t.object.size/a.pieceSize+1))
	}

	var workers sync.WaitGroup
	if first != nil {
		defer context.AfterFunc(ctx, first.hangUp)()
		piece := t.ledger.claim(a.pieceSize) // Before any other worker can.
		workers.Go(func() { a.lead(ctx, first.body, piece) })
		connections--
	}
	for range connections {
		workers.Go(func() { a.work(ctx) })
	}
	idle := make(chan struct{})
	go func() { workers.Wait(); close(idle) }()
	if err := t.follow(idle); err != nil {
		abort(err)
		<-idle
		return err
	}
	switch {
	case t.ledger.progress().complete:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case retry.IsTransient(a.failure):
		return a.failure
	case t.serial && first == nil:
		return errStartOver
	}
	// A range that is refused says little about the file: a signed link may have expired, or the
	// server may forbid ranges. Try once more on one connection, and then from the start.
	t.serial = true
	return retry.Transient(a.failure)
}
