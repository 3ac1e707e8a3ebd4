package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"

	"bootagent/internal/retry"
)

// How many stall timeouts a pull may stand still. The engine reports a download only every 512 KB,
// and nothing while it writes an unpacked layer to disk.
const (
	downloadPatience = 3
	unpackPatience   = 30
)

// ErrDenied reports a registry that refused the pull.
var ErrDenied = errors.New("the registry refused access")

// Pull is an image to fetch.
type Pull struct {
	Image, Platform string
	Credentials     Credentials
	// Report, if set, is called whenever the pull moves.
	Report func(Progress)
}

// Pull fetches an image. It gives up when no pull has moved for a while.
func (c *Client) Pull(ctx context.Context, pull Pull) error {
	if err := c.Ping(ctx); err != nil {
		return err
	}
	api, err := c.connect(false)
	if err != nil {
		return err
	}
	auth, err := pull.Credentials.header()
	if err != nil {
		return err
	}
	watched, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	var unpacking atomic.Bool
	go c.abandonOnStall(watched, abandon, &unpacking)

	stream, err := api.ImagePull(watched, pull.Image, image.PullOptions{RegistryAuth: auth, Platform: pull.Platform})
	if err == nil {
		defer stream.Close()
		err = readPull(stream, func(progress Progress) {
			c.lastProgress.Store(new(time.Now()))
			unpacking.Store(progress.Unpacking)
			if pull.Report != nil {
				pull.Report(progress)
			}
		})
	}
	if err != nil && watched.Err() != nil {
		return errors.Join(ctx.Err(), stallOf(watched))
	}
	return classifyPull(err, api.DaemonHost())
}

type stallError struct{ silence time.Duration }

func (e stallError) Error() string { return fmt.Sprintf("the pull made no progress for %s", e.silence) }

func stallOf(watched context.Context) error {
	if stall, ok := errors.AsType[stallError](context.Cause(watched)); ok {
		return retry.Transient(stall)
	}
	return nil
}

// abandonOnStall counts the progress of every pull, since they queue for the engine's few download slots.
func (c *Client) abandonOnStall(ctx context.Context, abandon context.CancelCauseFunc, unpacking *atomic.Bool) {
	began := time.Now()
	for retry.Sleep(ctx, c.stall/4) == nil {
		limit := downloadPatience * c.stall
		if unpacking.Load() {
			limit = unpackPatience * c.stall
		}
		if last := c.lastProgress.Load(); time.Since(began) > limit && (last == nil || time.Since(*last) > limit) {
			abandon(stallError{limit})
		}
	}
}

// readPull follows the engine's messages. The status is 200 by now, so a failure is one more message.
func readPull(stream io.Reader, moved func(Progress)) error {
	decoder := json.NewDecoder(stream)
	var layers layers
	for finished := false; ; {
		var message pullMessage
		switch err := decoder.Decode(&message); {
		case err != nil && finished:
			return nil
		case err != nil:
			return errors.New("the engine's answer ended before the pull did")
		case message.ErrorDetail.Message != "":
			return errors.New(message.ErrorDetail.Message)
		case message.Error != "":
			return errors.New(message.Error)
		}
		finished = finished || message.isVerdict()
		if layers.update(message) {
			moved(layers.progress())
		}
	}
}

func classifyPull(err error, host string) error {
	switch {
	case err == nil:
		return nil
	case mentions(err, "manifest unknown", "no matching manifest", "no match for platform", "does not match the specified platform"):
		return retry.Permanent(fmt.Errorf("%w; check the image's tag and platform", engineError{err}))
	case mentions(err, "no space left on device"):
		return retry.Permanent(fmt.Errorf("%w; enlarge the disk that holds Docker's data", engineError{err}))
	case mentions(err, "http response to https client"):
		return retry.Permanent(fmt.Errorf("%w; list the registry in docker.daemon.insecure-registries", engineError{err}))
	// These words come last, since an image's name may hold them.
	case errdefs.IsUnauthorized(err), errdefs.IsPermissionDenied(err),
		mentions(err, "unauthorized", "denied", "no basic auth credentials", "authentication required", "403 forbidden"):
		if !mentions(err, "docker daemon socket") {
			// A role that was just granted takes a while to count.
			return retry.Transient(fmt.Errorf("%w: %w", ErrDenied, engineError{err}))
		}
	}
	return classify(err, host)
}
