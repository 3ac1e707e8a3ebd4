// Package docker talks to the Docker Engine. Every call makes one attempt, has an end, and marks
// its error for the retry policy.
package docker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"

	"bootagent/internal/retry"
)

// A change, such as a first start that fills a volume, is silent for longer than a question.
const changePatience = 6

// ErrUnreachable reports an engine that is absent or silent.
var ErrUnreachable = errors.New("cannot reach Docker")

// Client reaches the engine that DOCKER_HOST names, or the local one.
type Client struct {
	stall time.Duration
	// A closure, so that the linker can drop the methods that are never called.
	connect func() (*client.Client, error)
}

// New returns a Client that dials nothing before its first call, and gives up on an engine that
// stays silent for stallTimeout.
func New(stallTimeout time.Duration) *Client {
	return newClient(stallTimeout, client.FromEnv)
}

// At is New for the engine at host, such as unix:///run/docker.sock.
func At(host string, stallTimeout time.Duration) *Client {
	return newClient(stallTimeout, client.WithHost(host))
}

func newClient(stall time.Duration, where client.Opt) *Client {
	return &Client{stall: stall, connect: sync.OnceValues(func() (*client.Client, error) {
		api, err := client.NewClientWithOpts(where, client.WithAPIVersionNegotiation())
		if err != nil {
			return nil, fmt.Errorf("%w; check DOCKER_HOST", err)
		}
		return api, nil
	})}
}

// Ping fails unless the engine answers.
func (c *Client) Ping(ctx context.Context) error {
	return c.do(ctx, c.stall, func(ctx context.Context, api *client.Client) error {
		_, err := api.Ping(ctx)
		return err
	})
}

// Info describes the running engine.
func (c *Client) Info(ctx context.Context) (info system.Info, err error) {
	err = c.do(ctx, c.stall, func(ctx context.Context, api *client.Client) error {
		info, err = api.Info(ctx)
		return err
	})
	return info, err
}

// do makes one call, which may take as long as limit.
func (c *Client) do(ctx context.Context, limit time.Duration, call func(context.Context, *client.Client) error) error {
	api, err := c.connect()
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err = call(limited, api)
	if err != nil && ctx.Err() == nil && limited.Err() != nil {
		return retry.Transient(fmt.Errorf("%w: %s gave no answer for %s", ErrUnreachable, api.DaemonHost(), limit))
	}
	return classify(err, api.DaemonHost())
}

// change makes a call that alters something. The engine must first show that it is there.
func (c *Client) change(ctx context.Context, extra time.Duration, call func(context.Context, *client.Client) error) error {
	if err := c.Ping(ctx); err != nil {
		return err
	}
	return c.do(ctx, changePatience*c.stall+extra, call)
}

func classify(err error, host string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return err
	case isDeniedSocket(err):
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
