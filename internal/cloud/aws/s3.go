package aws

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"

	"bootagent/internal/web"
)

// GetObject reads s3://BUCKET/KEY[?version=ID][&region=REGION], in whichever region the bucket is.
func (c *Client) GetObject(ctx context.Context, u *url.URL, header http.Header) (*http.Response, error) {
	c.mu.Lock()
	region := cmp.Or(c.bucketRegions[u.Host], u.Query().Get("region"))
	c.mu.Unlock()
	cfg, err := c.ConfigIn(ctx, region)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", web.SafeURL(u), err)
	}
	response, err := c.getObject(ctx, cfg, u, header)
	if actual := bucketRegion(err); actual != "" && actual != cfg.Region {
		c.mu.Lock()
		c.bucketRegions[u.Host], cfg.Region = actual, actual
		c.mu.Unlock()
		response, err = c.getObject(ctx, cfg, u, header)
	}
	permission := "s3:GetObject"
	if u.Query().Get("version") != "" {
		permission = "s3:GetObjectVersion"
	}
	if errorCode(err) == "AccessDenied" {
		return nil, fmt.Errorf("%w. Without s3:ListBucket, S3 also says this of a missing object", c.explain(err, permission, web.SafeURL(u)))
	}
	return response, c.explain(err, permission, web.SafeURL(u))
}

func bucketRegion(err error) string {
	if response := responseOf(err); response != nil {
		return response.Header.Get("X-Amz-Bucket-Region")
	}
	return ""
}
