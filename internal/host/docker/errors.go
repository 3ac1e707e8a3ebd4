package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"

	"bootagent/internal/retry"
)

// engineError is the engine's answer without the client's preamble.
type engineError struct{ error }

func (e engineError) Error() string {
	return strings.TrimSpace(strings.TrimPrefix(e.error.Error(), "Error response from daemon: "))
}

func (e engineError) Unwrap() error { return e.error }

func classify(err error, host string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, fs.ErrPermission):
		return retry.Permanent(fmt.Errorf("%w at %s: permission denied; run as root", ErrUnreachable, host))
	case client.IsErrConnectionFailed(err):
		return retry.Transient(fmt.Errorf("%w at %s; is it installed and started?", ErrUnreachable, host))
	case errdefs.IsInvalidArgument(err), errdefs.IsNotFound(err), errdefs.IsNotImplemented(err),
		errdefs.IsPermissionDenied(err), errdefs.IsUnauthorized(err):
		return retry.Permanent(engineError{err})
	default:
		return retry.Transient(engineError{err})
	}
}

// mentions reports whether err's text holds one of the lower-case phrases. The engine passes on
// what a registry or a runtime said as text alone, under one status.
func mentions(err error, phrases ...string) bool {
	text := strings.ToLower(err.Error())
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}
