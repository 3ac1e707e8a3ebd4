package retry

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

// marked carries a verdict on an error. The outermost verdict wins.
type marked struct {
	error
	transient bool
	after     time.Duration
}

func (m *marked) Unwrap() error { return m.error }

// Transient marks err as worth another try.
func Transient(err error) error { return mark(err, true, 0) }

// After marks err as worth another try once the server's own delay has passed.
func After(err error, delay time.Duration) error { return mark(err, true, delay) }

// Permanent marks err as final, whatever it wraps.
func Permanent(err error) error { return mark(err, false, 0) }

func mark(err error, transient bool, after time.Duration) error {
	if err == nil {
		return nil
	}
	return &marked{error: err, transient: transient, after: after}
}

// IsTransient reports whether another try may succeed. Without a mark, only failures of the
// network and a clock that is not set yet count.
func IsTransient(err error) bool {
	if m, ok := errors.AsType[*marked](err); ok {
		return m.transient
	}
	_, isSocket := errors.AsType[*net.OpError](err)
	_, isDNS := errors.AsType[*net.DNSError](err)
	return isSocket || isDNS || IsClockError(err) ||
		errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ECONNREFUSED)
}

// IsClockError reports whether a certificate was refused for its dates, as happens before the clock is set.
func IsClockError(err error) bool {
	invalid, ok := errors.AsType[x509.CertificateInvalidError](err)
	return ok && invalid.Reason == x509.Expired
}

// Delay returns the wait that the server asked for, or zero.
func Delay(err error) time.Duration {
	if m, ok := errors.AsType[*marked](err); ok {
		return m.after
	}
	return 0
}
