// Package docker talks to the Docker Engine. Every call makes one attempt, has an end, and marks
// its error for the retry policy.
package docker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"

	"bootagent/internal/retry"
)

// oldestAPI is that of Docker 19.03.
const oldestAPI = "1.40"

// A change, such as a first start that fills a volume, is silent for longer than a question.
const changePatience = 6

// ErrUnreachable reports an engine that is absent or silent.
var ErrUnreachable = errors.New("cannot reach Docker")

// Client reaches the engine that DOCKER_HOST names, or the local one.
type Client struct {
	stall time.Duration
	// A closure, so that the linker can drop the methods that are never called.
	connect func(afresh bool) (*client.Client, error)
	// lastProgress is when any pull last moved.
	lastProgress atomic.Pointer[time.Time]
	// Older engines let two networks have one name.
	creatingNetwork sync.Mutex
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
	var lock sync.Mutex
	var api *client.Client
	return &Client{stall: stall, connect: func(afresh bool) (_ *client.Client, err error) {
		lock.Lock()
		defer lock.Unlock()
		if api != nil && afresh {
			_ = api.Close() // Only its idle connections.
		}
		if api == nil || afresh {
			if api, err = client.NewClientWithOpts(where, client.WithAPIVersionNegotiation()); err != nil {
				return nil, fmt.Errorf("%w; check DOCKER_HOST", err)
			}
		}
		return api, nil
	}}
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
	api, err := c.connect(false)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// This negotiates. Left to itself, the library guesses a version when its ping fails.
	if err = api.NewVersionError(limited, oldestAPI, "bootagent"); err == nil {
		err = call(limited, api)
	}
	switch {
	case err == nil:
	case mentions(err, "requires api version "+oldestAPI):
		_, _ = c.connect(true) // It may be upgraded before the next call.
		return retry.Permanent(fmt.Errorf("%w; install Docker 19.03 or later", err))
	case errdefs.IsInvalidArgument(err) && mentions(err, "client version"):
		_, _ = c.connect(true) // The engine was upgraded since the version was agreed.
		return retry.Transient(engineError{err})
	case ctx.Err() == nil && limited.Err() != nil:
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
