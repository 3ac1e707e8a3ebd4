package docker

import (
	"context"
	"errors"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
)

// ErrImageInUse reports an image that a container or another name still needs.
var ErrImageInUse = errors.New("the image is in use")

// Image is what the engine knows of an image.
type Image = image.InspectResponse

// Image returns the local image of that name or id, or nil.
func (c *Client) Image(ctx context.Context, name string) (*Image, error) {
	var found Image
	err := c.do(ctx, c.stall, func(ctx context.Context, api *client.Client) (err error) {
		found, err = api.ImageInspect(ctx, name)
		return err
	})
	if err != nil {
		return nil, ignoreAbsent(err)
	}
	return &found, nil
}

// IsImageUsed reports whether any container, running or not, is made from the image.
func (c *Client) IsImageUsed(ctx context.Context, id string) (used bool, err error) {
	err = c.do(ctx, c.stall, func(ctx context.Context, api *client.Client) error {
		users, err := api.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("ancestor", id))})
		used = len(users) > 0
		return err
	})
	return used, err
}

// RemoveImage removes an image. It never forces.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	err := c.change(ctx, 0, func(ctx context.Context, api *client.Client) error {
		_, err := api.ImageRemove(ctx, name, image.RemoveOptions{PruneChildren: true})
		return err
	})
	if errdefs.IsConflict(err) {
		return ErrImageInUse
	}
	return ignoreAbsent(err)
}
