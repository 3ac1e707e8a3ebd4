// Package cloud knows which cloud the machine is in, and holds a client for each.
// Nothing here does I/O before it is asked for something.
package cloud

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"bootagent/internal/cloud/aws"
	"bootagent/internal/cloud/gcp"
	"bootagent/internal/cloud/lazy"
	"bootagent/internal/web"
)

// Cloud has both clients wherever it runs: credentials from the environment work anywhere.
// Only the provider's own client, or one whose endpoint variable is set, asks a metadata server.
type Cloud struct {
	Provider Provider
	AWS      *aws.Client
	GCP      *gcp.Client

	instanceID lazy.Value[string]
	facts      lazy.Value[Facts]
}

// New returns the clients for a machine in provider.
func New(provider Provider, client *web.Client) *Cloud {
	return &Cloud{Provider: provider, AWS: aws.New(client, provider == AWS), GCP: gcp.New(client, provider == GCP)}
}

// GetObject reads an s3:// or gs:// URL with the VM's identity, as web.Do reads an https:// one.
// It honours Range, If-Match and If-Range. The answer has the ETag and the store's checksums
// (X-Amz-Checksum-*, which S3 leaves out for a range, or X-Goog-Hash). A denial is transient.
func (c *Cloud) GetObject(ctx context.Context, u *url.URL, header http.Header) (*http.Response, error) {
	get, known := map[string]func(context.Context, *url.URL, http.Header) (*http.Response, error){
		"s3": c.AWS.GetObject,
		"gs": c.GCP.GetObject,
	}[u.Scheme]
	if !known || u.Host == "" || len(u.Path) < 2 {
		return nil, fmt.Errorf("%s names no object; write s3://BUCKET/KEY or gs://BUCKET/NAME", web.SafeURL(u))
	}
	etag := header.Get("If-Range")
	if etag == "" {
		return get(ctx, u, header)
	}
	// Neither store promises to honour If-Range, and to ignore it would splice two versions.
	header = header.Clone()
	header.Del("If-Range")
	matching := header.Clone()
	matching.Set("If-Match", etag)
	response, err := get(ctx, u, matching)
	if web.StatusCode(err) != http.StatusPreconditionFailed {
		return response, err
	}
	header.Del("Range")
	return get(ctx, u, header)
}
