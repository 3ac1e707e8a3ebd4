package transfer

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"

	"bootagent/internal/retry"
	"bootagent/internal/web"
)

// lead reads the first response until it runs into another worker's piece, and then joins them.
func (a *attempt) lead(ctx context.Context, body io.ReadCloser, piece *span) {
	var err error
	for piece != nil {
		end := piece.to
		if err = a.receive(body, piece); err != nil {
			break
		}
		piece = a.ledger.claimAt(end, a.pieceSize)
	}
	_ = body.Close()
	a.Budget.Release()
	if err != nil {
		a.fail(err)
		return
	}
	a.work(ctx)
}

func (a *attempt) work(ctx context.Context) {
	for a.ledger.progress().unclaimed && !a.isRateLimited() && a.Budget.Acquire(ctx) == nil {
		err := a.fetchPiece(ctx)
		a.Budget.Release()
		if err != nil {
			a.fail(err)
			return
		}
	}
}

func (a *attempt) fetchPiece(ctx context.Context) error {
	piece := a.ledger.claim(a.pieceSize)
	if piece == nil {
		return nil
	}
	response, err := a.get(ctx, a.object.rangeHeader(piece))
	if err == nil {
		defer response.Body.Close()
		if a.object.holds(response, piece) {
			return a.receive(response.Body, piece)
		}
	}
	a.ledger.release(piece, false)
	if err == nil || web.StatusCode(err) == http.StatusRequestedRangeNotSatisfiable {
		return errStartOver
	}
	return err
}

func (a *attempt) fail(err error) {
	if _, isDisk := errors.AsType[*fs.PathError](err); isDisk || errors.Is(err, errStartOver) {
		a.abort(err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.failure == nil || retry.Delay(err) > retry.Delay(a.failure) {
		a.failure = err
	}
}

func (a *attempt) isRateLimited() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return retry.Delay(a.failure) > 0
}
