package docker

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
)

// Container is what the engine knows of a container.
type Container = container.InspectResponse

// Container returns the container of that name, or nil.
func (c *Client) Container(ctx context.Context, name string) (*Container, error) {
	var found Container
	err := c.do(ctx, c.stall, func(ctx context.Context, api *client.Client) (err error) {
		found, err = api.ContainerInspect(ctx, name)
		return err
	})
	switch {
	case errdefs.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	case found.ContainerJSONBase == nil || found.State == nil || found.Config == nil:
		return nil, fmt.Errorf("the engine's description of container %s is incomplete", name)
	case found.Name != "/"+name && found.ID != name:
		// The engine also takes a name such as "db" for the start of an id.
		return nil, nil
	}
	return &found, nil
}

// CheckRunning fails unless the named container runs and its own health check, if any, does not fail.
func (c *Client) CheckRunning(ctx context.Context, name string) error {
	found, err := c.Container(ctx, name)
	if err != nil {
		return err
	}
	if found == nil {
		return fmt.Errorf("there is no container named %s", name)
	}
	switch state := found.State; {
	case state.Restarting:
		return fmt.Errorf("container %s exited with code %d and is restarting", name, state.ExitCode)
	case state.Status == container.StateExited:
		return fmt.Errorf("container %s exited with code %d", name, state.ExitCode)
	case !state.Running || state.Paused:
		return fmt.Errorf("container %s is not running: it is %s", name, state.Status)
	case state.Health != nil && state.Health.Status == container.Unhealthy:
		return fmt.Errorf("container %s fails its own health check", name)
	}
	return nil
}
