package gcp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"

	"bootagent/internal/cloud/metadata"
	"bootagent/internal/web"
)

// AwaitChange reads an item once it differs from the one with this ETag, or after a while all the same.
// With no ETag it does not wait.
func (c *Client) AwaitChange(ctx context.Context, item, etag string) (value, nextETag string, err error) {
	if etag != "" {
		// The server is silent while it waits, which must not pass for a stall.
		seconds := min(max(int(c.web.StallTimeout().Seconds()*3/4), 1), 60)
		item += "?" + url.Values{"wait_for_change": {"true"}, "last_etag": {etag}, "timeout_sec": {strconv.Itoa(seconds)}}.Encode()
	}
	value, header, err := c.MetadataRequest(ctx, http.MethodGet, item, nil)
	return strings.TrimSpace(value), header.Get("ETag"), err
}

// SetGuestAttribute writes NAMESPACE/KEY. Where guest attributes are off, the status is 403.
func (c *Client) SetGuestAttribute(ctx context.Context, key, value string) error {
	_, _, err := c.MetadataRequest(ctx, http.MethodPut, "instance/guest-attributes/"+key, strings.NewReader(value))
	return err
}

// DeleteSelf asks Compute Engine to delete this VM.
func (c *Client) DeleteSelf(ctx context.Context) error {
	var resource []string
	for _, part := range [][2]string{{"projects", "project/project-id"}, {"zones", "instance/zone"}, {"instances", "instance/name"}} {
		fact, err := c.Fact(ctx, part[1])
		if err != nil {
			return metadata.Required(err, "describe the instance")
		}
		resource = append(resource, part[0], path.Base(fact))
	}
	token, err := c.cachedToken(ctx)
	if err != nil {
		return err
	}
	base := cmp.Or(os.Getenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"), "https://compute.googleapis.com/compute/v1/")
	request, err := http.NewRequestWithContext(ctx, http.MethodDelete, metadata.BaseURL(base)+"/"+path.Join(resource...), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token.Reveal())
	response, err := web.Do(c.web.HTTP(), request)
	if err != nil {
		return c.explain(ctx, cmp.Or(errors.Unwrap(err), err), "compute.instances.delete", path.Join(resource...))
	}
	return response.Body.Close()
}
