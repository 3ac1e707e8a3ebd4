package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	sdkmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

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
	response, err := getObject(ctx, cfg, u, header)
	if actual := bucketRegion(err); actual != "" && actual != cfg.Region {
		c.mu.Lock()
		c.bucketRegions[u.Host], cfg.Region = actual, actual
		c.mu.Unlock()
		response, err = getObject(ctx, cfg, u, header)
	}
	permission := "s3:GetObject"
	if u.Query().Get("version") != "" {
		permission = "s3:GetObjectVersion"
	}
	if ErrorCode(err) == "AccessDenied" {
		return nil, fmt.Errorf("%w. Without s3:ListBucket, S3 also says this of a missing object", c.Explain(err, permission, web.SafeURL(u)))
	}
	return response, c.Explain(err, permission, web.SafeURL(u))
}

func getObject(ctx context.Context, cfg sdk.Config, u *url.URL, header http.Header) (*http.Response, error) {
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		// Ask for the checksum but leave the check to the caller, who sees all the parts of a resumed transfer.
		o.ResponseChecksumValidation = sdk.ResponseChecksumValidationWhenRequired
		o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue("X-Amz-Checksum-Mode", "ENABLED"))
	})
	out, err := client.GetObject(ctx, &s3.GetObjectInput{
		Bucket:      &u.Host,
		Key:         new(strings.TrimPrefix(u.Path, "/")),
		VersionId:   optional(u.Query().Get("version")),
		Range:       optional(header.Get("Range")),
		IfMatch:     optional(header.Get("If-Match")),
		IfNoneMatch: optional(header.Get("If-None-Match")),
	})
	if err != nil {
		return nil, err
	}
	raw, ok := sdkmiddleware.GetRawResponse(out.ResultMetadata).(*smithyhttp.Response)
	if !ok {
		return nil, errors.Join(errors.New("the SDK kept no HTTP response"), out.Body.Close())
	}
	raw.Body = out.Body
	return raw.Response, nil
}

func bucketRegion(err error) string {
	if response := responseOf(err); response != nil {
		return response.Header.Get("X-Amz-Bucket-Region")
	}
	return ""
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
