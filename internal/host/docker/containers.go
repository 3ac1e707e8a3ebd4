package docker

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"bootagent/internal/retry"
)

const longestLogTail = 1 << 20

// Definition is all that a container is created from.
type Definition struct {
	Config  container.Config
	Host    container.HostConfig
	Network network.NetworkingConfig
}

// Labelled returns the containers, running or not, that have all the labels, each KEY or KEY=value.
func (c *Client) Labelled(ctx context.Context, labels ...string) ([]*Container, error) {
	wanted := filters.NewArgs()
	for _, label := range labels {
		wanted.Add("label", label)
	}
	var listed []container.Summary
	err := c.do(ctx, c.stall, func(ctx context.Context, api *client.Client) (err error) {
		listed, err = api.ContainerList(ctx, container.ListOptions{All: true, Filters: wanted})
		return err
	})
	if err != nil {
		return nil, err
	}
	var all []*Container
	for _, summary := range listed {
		found, err := c.Container(ctx, summary.ID)
		if err != nil {
			return nil, err
		}
		if found != nil {
			all = append(all, found)
		}
	}
	return all, nil
}

// Create defines a container, and returns the engine's warnings.
func (c *Client) Create(ctx context.Context, name string, definition Definition) (warnings []string, err error) {
	err = c.change(ctx, 0, func(ctx context.Context, api *client.Client) error {
		created, err := api.ContainerCreate(ctx, &definition.Config, &definition.Host, &definition.Network, nil, name)
		warnings = created.Warnings
		return err
	})
	return warnings, err
}

// Start starts a container, unless it runs.
func (c *Client) Start(ctx context.Context, id string) error {
	err := c.change(ctx, 0, func(ctx context.Context, api *client.Client) error {
		return api.ContainerStart(ctx, id, container.StartOptions{})
	})
	if err != nil && mentions(err, "executable file not found", "unable to find user", "unable to find group", "invalid mount config") {
		return retry.Permanent(err)
	}
	return err
}

// Stop sends a container its stop signal, and kills it once the grace, in whole seconds, has passed.
func (c *Client) Stop(ctx context.Context, id string, grace time.Duration) error {
	seconds := int(grace / time.Second)
	return ignoreAbsent(c.change(ctx, grace, func(ctx context.Context, api *client.Client) error {
		return api.ContainerStop(ctx, id, container.StopOptions{Timeout: &seconds})
	}))
}

// Signal sends a signal, such as SIGHUP, to a container's main process.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	return c.change(ctx, 0, func(ctx context.Context, api *client.Client) error { return api.ContainerKill(ctx, id, signal) })
}

// Rename gives a container another name.
func (c *Client) Rename(ctx context.Context, id, name string) error {
	return c.change(ctx, 0, func(ctx context.Context, api *client.Client) error { return api.ContainerRename(ctx, id, name) })
}

// Remove removes a stopped container, and never its volumes.
func (c *Client) Remove(ctx context.Context, id string) error {
	return ignoreAbsent(c.change(ctx, 0, func(ctx context.Context, api *client.Client) error {
		return api.ContainerRemove(ctx, id, container.RemoveOptions{})
	}))
}

// Output returns the last lines that a container printed.
func (c *Client) Output(ctx context.Context, of *Container, lines int) (string, error) {
	var output bytes.Buffer
	err := c.do(ctx, c.stall, func(ctx context.Context, api *client.Client) error {
		options := container.LogsOptions{ShowStdout: true, ShowStderr: true, Tail: strconv.Itoa(lines)}
		stream, err := api.ContainerLogs(ctx, of.ID, options)
		if err != nil {
			return err
		}
		defer stream.Close()
		if of.Config.Tty {
			_, err = io.Copy(&output, io.LimitReader(stream, longestLogTail))
		} else {
			_, err = stdcopy.StdCopy(&output, &output, io.LimitReader(stream, longestLogTail))
		}
		return err
	})
	return strings.ReplaceAll(output.String(), "\r\n", "\n"), err
}

func ignoreAbsent(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
