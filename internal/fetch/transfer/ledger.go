package transfer

import (
	"math"
	"slices"
	"sync"
)

// endless is the end of a file whose size the server did not give.
const endless = math.MaxInt64

// span is a run of bytes that have not arrived. Whoever has claimed it moves from forward.
type span struct {
	from, to int64
	claimed  bool
}

// ledger tracks the missing bytes of a file, and hands them out in order, so that the hash is
// never far behind.
type ledger struct {
	mu       sync.Mutex
	missing  []*span // In order.
	received int64
	// arrived wakes the one goroutine that follows the transfer.
	arrived chan struct{}
}

func newLedger(size int64) *ledger {
	return &ledger{missing: []*span{{to: size}}, arrived: make(chan struct{}, 1)}
}

// claim takes up to size of the first bytes that nobody is fetching. It returns nil if there are none.
func (l *ledger) claim(size int64) *span {
	return l.claimFirst(size, func(*span) bool { return true })
}

// claimAt is claim for a response that is already at offset, and can only go on from there.
func (l *ledger) claimAt(offset, size int64) *span {
	return l.claimFirst(size, func(s *span) bool { return s.from == offset })
}

func (l *ledger) claimFirst(size int64, fits func(*span) bool) *span {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.missing, func(s *span) bool { return !s.claimed && fits(s) })
	if i < 0 {
		return nil
	}
	piece := l.missing[i]
	if piece.to-piece.from > size {
		l.missing = slices.Insert(l.missing, i+1, &span{from: piece.from + size, to: piece.to})
		piece.to = piece.from + size
	}
	piece.claimed = true
	return piece
}

// advance records that the first n bytes of a claimed piece are in the file.
func (l *ledger) advance(piece *span, n int64) {
	l.mu.Lock()
	piece.from += n
	l.received += n
	l.mu.Unlock()
	select {
	case l.arrived <- struct{}{}:
	default:
	}
}

// release ends a claim. What is left of a piece that is not done can be claimed again.
func (l *ledger) release(piece *span, done bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	piece.claimed = false
	if done {
		l.missing = slices.DeleteFunc(l.missing, func(s *span) bool { return s == piece })
	}
}

// progress is how far a transfer has come.
type progress struct {
	// unbroken counts the bytes up to the first gap.
	received, unbroken  int64
	unclaimed, complete bool
}

func (l *ledger) progress() progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.missing) == 0 {
		return progress{received: l.received, unbroken: l.received, complete: true}
	}
	return progress{
		received: l.received, unbroken: l.missing[0].from,
		unclaimed: slices.ContainsFunc(l.missing, func(s *span) bool { return !s.claimed }),
	}
}
