// Package gcp calls Google Cloud as the VM. Every method makes one attempt and marks its error.
package gcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"

	"bootagent/internal/cloud/lazy"
	"bootagent/internal/cloud/metadata"
	"bootagent/internal/web"
)

// Client is safe for concurrent use.
type Client struct {
	web *web.Client
	// server is nil where there is none to ask.
	server *metadata.Server
	token  lazy.Value[token]
	facts  sync.Map
}

// New returns a client that asks the metadata server only on GCE, or where the environment names one.
func New(client *web.Client, onGCE bool) *Client {
	c := &Client{web: client}
	if host := os.Getenv("GCE_METADATA_HOST"); host != "" {
		c.server = metadata.New(client, metadata.BaseURL(host))
	} else if onGCE {
		// By address, since DNS may not be up yet.
		c.server = metadata.New(client, "http://169.254.169.254", "http://[fd20:ce::254]")
	}
	return c
}

// HasMetadata reports whether there is a metadata server to ask.
func (c *Client) HasMetadata() bool { return c.server != nil }

// Metadata reads a path under /computeMetadata/v1/. An item that is not there is absent.Err.
func (c *Client) Metadata(ctx context.Context, path string) (string, error) {
	content, _, err := c.MetadataRequest(ctx, http.MethodGet, path, nil)
	return content, err
}

// MetadataRequest is Metadata for a write, or for a long poll that needs the ETag. The path may have a query.
func (c *Client) MetadataRequest(ctx context.Context, method, path string, body io.Reader) (string, http.Header, error) {
	if c.server == nil {
		return "", nil, errors.New("there is no GCE metadata server here; if this is a GCE VM, pass --cloud gcp")
	}
	path = "/computeMetadata/v1/" + strings.TrimPrefix(strings.TrimPrefix(path, "/"), "computeMetadata/v1/")
	content, header, err := c.server.Do(ctx, method, path, http.Header{"Metadata-Flavor": {"Google"}}, body)
	return string(content), header, err
}

// Fact is Metadata for an item that stays the same while the VM runs. It is read once.
func (c *Client) Fact(ctx context.Context, path string) (string, error) {
	fact, _ := c.facts.LoadOrStore(path, new(lazy.Value[string]))
	return fact.(*lazy.Value[string]).Get(ctx, func(ctx context.Context) (string, error) { return c.Metadata(ctx, path) })
}

func (c *Client) project(ctx context.Context) (string, error) {
	if project := cmp.Or(os.Getenv("GOOGLE_CLOUD_PROJECT"), os.Getenv("CLOUDSDK_CORE_PROJECT")); project != "" {
		return project, nil
	}
	if c.server == nil {
		return "", errors.New("no Google Cloud project is known, since this is not a GCE VM; set GOOGLE_CLOUD_PROJECT, or pass --cloud gcp if it is one")
	}
	project, err := c.Fact(ctx, "project/project-id")
	return project, metadata.Required(err, "read the VM's project")
}
