package docker

import (
	"context"

	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/client"
)

// NetworkID returns the id of the network of that name, or "".
func (c *Client) NetworkID(ctx context.Context, name string) (id string, err error) {
	err = c.do(ctx, c.stall, func(ctx context.Context, api *client.Client) error {
		found, err := api.NetworkInspect(ctx, name, network.InspectOptions{})
		if found.Name == name {
			id = found.ID
		}
		return err
	})
	return id, ignoreAbsent(err)
}

// EnsureNetwork returns the id of the named network, and makes it a bridge network if there is none.
func (c *Client) EnsureNetwork(ctx context.Context, name string, labels map[string]string) (string, error) {
	c.creatingNetwork.Lock()
	defer c.creatingNetwork.Unlock()
	id, err := c.NetworkID(ctx, name)
	if id != "" || err != nil {
		return id, err
	}
	err = c.change(ctx, 0, func(ctx context.Context, api *client.Client) error {
		created, err := api.NetworkCreate(ctx, name, network.CreateOptions{Driver: network.NetworkBridge, Labels: labels})
		id = created.ID
		return err
	})
	return id, err
}

// Connect joins a container to a network, where it also answers to alias.
func (c *Client) Connect(ctx context.Context, id, networkName, alias string) error {
	return c.change(ctx, 0, func(ctx context.Context, api *client.Client) error {
		return api.NetworkConnect(ctx, networkName, id, &network.EndpointSettings{Aliases: []string{alias}})
	})
}
