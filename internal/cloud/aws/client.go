// Package aws calls AWS as the instance. Every method makes one attempt and marks its error.
//
// To add a call, make the service's client inside the method from ConfigIn, and pass its error to
// explain. Never keep a service client in a field or an interface: the linker would then keep
// every operation of that service, which for EC2 alone doubles the binary.
package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"

	"bootagent/internal/cloud/lazy"
	"bootagent/internal/cloud/metadata"
	"bootagent/internal/web"
)

// Client is safe for concurrent use.
type Client struct {
	web *web.Client
	// imds is nil where there is none to ask.
	imds      *metadata.Server
	imdsToken lazy.Value[string]
	identity  lazy.Value[Identity]
	config    lazy.Value[sdk.Config]

	mu            sync.Mutex
	caller        string
	credentials   *sdk.CredentialsCache
	bucketRegions map[string]string
	queues        map[string]*parameterQueue
}

// New returns a client that asks the metadata service only on EC2, or where the environment names one.
func New(client *web.Client, onEC2 bool) *Client {
	return &Client{
		web: client, imds: newIMDS(client, onEC2), caller: "this machine",
		bucketRegions: map[string]string{}, queues: map[string]*parameterQueue{},
	}
}

// ConfigIn returns the SDK's settings for a region, with credentials at hand. The empty region is the instance's own.
func (c *Client) ConfigIn(ctx context.Context, region string) (sdk.Config, error) {
	cfg, err := c.config.Get(ctx, c.loadConfig)
	if err != nil {
		return sdk.Config{}, err
	}
	if err := c.authenticate(ctx, cfg); err != nil {
		return sdk.Config{}, err
	}
	switch {
	case region != "":
		cfg.Region = region
	case cfg.Region != "":
	case c.imds == nil:
		return sdk.Config{}, errors.New("no AWS region is known, since this is not an EC2 instance; set AWS_REGION")
	default:
		identity, err := c.Identity(ctx)
		if err != nil {
			return sdk.Config{}, err
		}
		cfg.Region = identity.Region
	}
	return cfg, nil
}

// signedClient follows no redirect: a signature holds for one host, and S3 names the right region in its redirect.
func (c *Client) signedClient() *http.Client { return web.WithoutRedirects(c.web.HTTP()) }

func (c *Client) loadConfig(ctx context.Context) (sdk.Config, error) {
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithAPIOptions([]func(*middleware.Stack) error{sendThrough(c.signedClient())}),
		config.WithRetryer(func() sdk.Retryer { return sdk.NopRetryer{} }),
		config.WithLogger(logging.Nop{}),
		// The SDK's own metadata client stays off. The "auto" defaults mode would use it too.
		config.WithDefaultsMode(sdk.DefaultsModeStandard),
		config.WithEC2IMDSClientEnableState(imds.ClientDisabled),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = roleSource(c.readRole) }),
		config.WithEndpointCredentialOptions(func(o *endpointcreds.Options) { o.HTTPClient, o.APIOptions = c.web.Direct(), nil }),
	)
	if err != nil {
		return cfg, fmt.Errorf("load the AWS settings of the environment and ~/.aws: %w", err)
	}
	cfg.RetryMaxAttempts = 0 // AWS_MAX_ATTEMPTS would wrap the retryer.
	return cfg, nil
}

// optional leaves an empty text out of a request.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
