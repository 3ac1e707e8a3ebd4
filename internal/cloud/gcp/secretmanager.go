package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"path"
	"strings"

	pb "cloud.google.com/go/secretmanager/apiv1/secretmanagerpb"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/retry"
	"bootagent/internal/web"
)

// Secret names a secret in Secret Manager. Only the Name is required. A Region is for a regional secret.
type Secret struct{ Name, Project, Region, Version string }

// ReadSecret returns a version's bytes, checked against its CRC32C. A destroyed version is absent.
func (c *Client) ReadSecret(ctx context.Context, secret Secret) ([]byte, error) {
	store, err := c.openSecret(ctx, secret)
	if err != nil {
		return nil, err
	}
	version, err := c.access(ctx, store, secret.Version)
	return version.GetPayload().GetData(), err
}

func (c *Client) access(ctx context.Context, store secretStore, version string) (*pb.AccessSecretVersionResponse, error) {
	name := store.resource + "/versions/" + cmp.Or(version, "latest")
	out, err := store.client.AccessSecretVersion(ctx, &pb.AccessSecretVersionRequest{Name: name})
	switch err = plainError(err); {
	case web.StatusCode(err) == http.StatusNotFound:
		return nil, absent.Errorf("%s does not exist", name)
	case isDestroyed(err):
		return nil, absent.Errorf("%s was destroyed", name)
	case err != nil:
		return nil, c.explain(ctx, err, "secretmanager.versions.access", name)
	case out.Payload == nil || out.Payload.DataCrc32C != nil && *out.Payload.DataCrc32C != checksum(out.Payload.Data):
		return nil, retry.Transient(fmt.Errorf("%s arrived damaged: it does not fit its CRC32C checksum", name))
	}
	return out, nil
}

// WriteSecret adds a version to a secret that exists.
func (c *Client) WriteSecret(ctx context.Context, secret Secret, value []byte) error {
	store, err := c.openSecret(ctx, secret)
	if err != nil {
		return err
	}
	_, err = store.client.AddSecretVersion(ctx, &pb.AddSecretVersionRequest{
		Parent: store.resource, Payload: &pb.SecretPayload{Data: value, DataCrc32C: new(checksum(value))},
	})
	switch err = plainError(err); {
	case err == nil:
		return nil
	case web.StatusCode(err) == http.StatusNotFound:
		return fmt.Errorf("%s does not exist; create the secret, which needs no version", store.resource)
	}
	return c.explain(ctx, err, "secretmanager.versions.add", store.resource)
}

// DestroySecret destroys the version that ReadSecret returns, if there is one. The secret itself stays.
func (c *Client) DestroySecret(ctx context.Context, secret Secret) error {
	store, err := c.openSecret(ctx, secret)
	if err != nil {
		return err
	}
	// Only a read resolves "latest" or an alias.
	version, err := c.access(ctx, store, secret.Version)
	if errors.Is(err, absent.Err) {
		return nil
	}
	if err != nil {
		return err
	}
	name := store.resource + "/versions/" + path.Base(version.Name)
	_, err = store.client.DestroySecretVersion(ctx, &pb.DestroySecretVersionRequest{Name: name})
	if err = plainError(err); err == nil || isDestroyed(err) {
		return nil
	}
	return c.explain(ctx, err, "secretmanager.versions.destroy", name)
}

// isDestroyed goes by the message, since a disabled version has the same status.
func isDestroyed(err error) bool {
	return web.StatusCode(err) == http.StatusBadRequest && strings.Contains(err.Error(), "DESTROYED state")
}

func checksum(data []byte) int64 {
	return int64(crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
}
