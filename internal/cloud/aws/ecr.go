package aws

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecr"

	"bootagent/internal/lazyregexp"
	"bootagent/internal/retry"
	"bootagent/internal/secrets"
)

// The region's shape matters: 123456789012.dkr.ecr.s3.amazonaws.com is a bucket that anyone can own.
var ecrHost = lazyregexp.New(`^\d{12}\.dkr[.-]ecr(-fips)?\.([a-z]+(?:-[a-z]+)+-\d+)\.` +
	`(?:amazonaws\.com(?:\.cn)?|amazonaws\.eu|on\.aws|on\.amazonwebservices\.com\.cn)$`)

// IsECR reports whether host is a private ECR registry, and so may be sent the instance's token.
func IsECR(host string) bool { return ecrHost().MatchString(host) }

// ECRCredentials fetches a fresh login for a registry, from the registry's own region.
func (c *Client) ECRCredentials(ctx context.Context, registryHost string) (user string, password secrets.Value, err error) {
	match := ecrHost().FindStringSubmatch(registryHost)
	if match == nil {
		return "", password, fmt.Errorf("%s is no ECR registry; one is named ACCOUNT.dkr.ecr.REGION.amazonaws.com", registryHost)
	}
	cfg, err := c.ConfigIn(ctx, match[2])
	if err != nil {
		return "", password, fmt.Errorf("log in to %s: %w", registryHost, err)
	}
	out, err := ecr.NewFromConfig(cfg, func(o *ecr.Options) {
		if match[1] != "" && o.BaseEndpoint == nil {
			o.EndpointOptions.UseFIPSEndpoint = sdk.FIPSEndpointStateEnabled
		}
	}).GetAuthorizationToken(ctx, &ecr.GetAuthorizationTokenInput{})
	if err != nil {
		return "", password, c.explain(err, "ecr:GetAuthorizationToken", registryHost)
	}
	for _, data := range out.AuthorizationData {
		login, err := base64.StdEncoding.DecodeString(sdk.ToString(data.AuthorizationToken))
		if user, token, found := strings.Cut(string(login), ":"); err == nil && found {
			return user, secrets.New(token), nil
		}
	}
	return "", password, retry.Transient(errors.New("ECR's answer holds no login"))
}
