package transfer

import (
	"errors"
	"fmt"
	"io"

	"bootagent/internal/retry"
)

// writebackEvery is how many bytes a connection writes before it sends them on to the disk. Left
// to the kernel, they would all wait for the final sync.
const writebackEvery = 1 << 20

// receive copies a claimed piece from body to its place in the file, and ends the claim.
func (t *Transfer) receive(body io.Reader, piece *span) (err error) {
	defer func() { t.ledger.release(piece, err == nil) }()
	buffer := t.Budget.buffer()
	defer t.Budget.buffers.Put(buffer)

	for flushed := piece.from; piece.from < piece.to; {
		n, readErr := body.Read(buffer[:min(bufferSize, piece.to-piece.from)])
		if _, err := t.File.WriteAt(buffer[:n], piece.from); err != nil {
			return err
		}
		t.ledger.advance(piece, int64(n))
		if piece.from-flushed >= writebackEvery {
			flushed = startWriteback(t.File, flushed, piece.from)
		}
		if errors.Is(readErr, io.EOF) {
			if piece.to == endless {
				return nil
			}
			readErr = io.ErrUnexpectedEOF
		}
		if readErr != nil && piece.from < piece.to {
			return retry.Transient(fmt.Errorf("the transfer broke off at byte %d: %w", piece.from, readErr))
		}
	}
	return nil
}

// follow shows the sink each byte once all before it have arrived, until the workers are idle. It
// reads them back from the page cache, so pieces that come early take none of the agent's memory.
func (t *Transfer) follow(idle <-chan struct{}) error {
	size := t.object.size
	if size == endless {
		size = -1
	}
	for last := false; !last; {
		select {
		case <-t.ledger.arrived:
		case <-idle:
			last = true
		}
		now := t.ledger.progress()
		t.Progress(now.received, size)
		if err := t.show(now.unbroken); err != nil {
			return err
		}
	}
	return nil
}

func (t *Transfer) show(upTo int64) error {
	buffer := t.Budget.buffer()
	defer t.Budget.buffers.Put(buffer)
	n, err := io.CopyBuffer(t.sink, io.NewSectionReader(t.File, t.shown, upTo-t.shown), buffer[:])
	t.shown += n
	return err
}
