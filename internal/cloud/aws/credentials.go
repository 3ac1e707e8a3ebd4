package aws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/retry"
)

// roleSource lets the SDK's credential chain read the instance's role through our metadata client.
type roleSource func(ctx context.Context, path string) (string, error)

// roleError carries our own words through the SDK's wrapping.
type roleError struct{ error }

func (read roleSource) GetMetadata(ctx context.Context, in *imds.GetMetadataInput, _ ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	content, err := read(ctx, strings.TrimPrefix(in.Path, "/"))
	if err != nil {
		return nil, roleError{err}
	}
	return &imds.GetMetadataOutput{Content: io.NopCloser(strings.NewReader(content))}, nil
}

func (c *Client) readRole(ctx context.Context, path string) (string, error) {
	if c.imds == nil {
		return "", errors.New("no AWS credentials: this is not an EC2 instance, and the environment has none; " +
			"set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass --cloud aws if it is one")
	}
	content, err := c.Metadata(ctx, path)
	if errors.Is(err, absent.Err) {
		return "", retry.Transient(errors.New("this instance has no IAM role; attach an instance profile"))
	}
	if err != nil {
		return "", fmt.Errorf("read the instance's role: %w", err)
	}
	if role := strings.TrimPrefix(path, "iam/security-credentials/"); role != "" {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.caller = "the instance's role " + role
	}
	return content, nil
}

// authenticate fetches credentials ahead of a call, so that their lack is not blamed on the call.
func (c *Client) authenticate(ctx context.Context, cfg sdk.Config) error {
	credentials, err := cfg.Credentials.Retrieve(ctx)
	if ours, ok := errors.AsType[roleError](err); ok {
		return ours.error
	}
	if err != nil {
		// Also a role that EC2 cannot assume yet, which it reports inside a 200.
		return retry.Transient(fmt.Errorf("get AWS credentials: %w", err))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.credentials, _ = cfg.Credentials.(*sdk.CredentialsCache)
	if credentials.Source != ec2rolecreds.ProviderName {
		id := credentials.AccessKeyID
		c.caller = fmt.Sprintf("the access key ending in %s (%s)", id[max(len(id)-4, 0):], credentials.Source)
	}
	return nil
}

// dropCredentials names who was refused, and makes the next call fetch credentials again:
// the instance may have been given another role meanwhile.
func (c *Client) dropCredentials() (caller string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.credentials != nil {
		c.credentials.Invalidate()
	}
	return c.caller
}
