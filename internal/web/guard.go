package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"bootagent/internal/retry"
)

// ErrStalled reports a peer that went silent.
var ErrStalled = errors.New("the server went silent")

// guard drops a request that makes no progress. A slow, steady transfer is never dropped.
type guard struct {
	options Options
	next    *atomic.Pointer[http.Transport]
}

func (g *guard) RoundTrip(request *http.Request) (*http.Response, error) {
	limit := g.options.StallTimeout
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(limit, func() { cancel(fmt.Errorf("%w for %s", ErrStalled, limit)) })

	request = request.Clone(ctx)
	if request.Header.Get("User-Agent") == "" && g.options.UserAgent != "" {
		request.Header.Set("User-Agent", g.options.UserAgent)
	}
	response, err := g.next.Load().RoundTrip(request)
	timer.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, classify(ctx, err)
	}
	response.Body = &guardedBody{ReadCloser: response.Body, ctx: ctx, cancel: cancel, timer: timer, limit: limit}
	if err := checkLocation(response); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

type guardedBody struct {
	io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

// Read times only the wait for the peer, so that a slow disk is not taken for a stall.
func (b *guardedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.limit)
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = classify(b.ctx, err)
	}
	return n, err
}

func (b *guardedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

// classify marks a transport error. All are transient but a certificate that cannot become valid.
func classify(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); errors.Is(cause, ErrStalled) {
		return retry.Transient(cause)
	}
	if errors.Is(err, errProxyRefused) {
		return err // It is marked already.
	}
	if retry.IsClockError(err) {
		return retry.Transient(fmt.Errorf("%w; check this machine's clock", err))
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return retry.Permanent(fmt.Errorf("%w; if a private CA signed it, add that CA to network.ca_certificates", err))
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the server closed the connection: %w", io.ErrUnexpectedEOF)
	}
	return retry.Transient(err)
}
