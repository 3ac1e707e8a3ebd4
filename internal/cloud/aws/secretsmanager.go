package aws

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/retry"
)

// Secret names a secret in Secrets Manager. Only the ID, a name or an ARN, is required.
type Secret struct{ ID, Region, Version, Stage string }

// ReadSecret returns a secret's text or bytes. One that is marked for deletion is absent.
func (c *Client) ReadSecret(ctx context.Context, secret Secret) ([]byte, error) {
	cfg, err := c.ConfigIn(ctx, secret.Region)
	if err != nil {
		return nil, fmt.Errorf("read secret %s: %w", secret.ID, err)
	}
	resource := fmt.Sprintf("secret %s in %s", secret.ID, cfg.Region)
	out, err := secretsmanager.NewFromConfig(cfg).GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{
		SecretId: &secret.ID, VersionId: optional(secret.Version), VersionStage: optional(secret.Stage),
	})
	switch {
	case isSecretGone(err):
		return nil, absent.Errorf("%s does not exist, or has no such version", resource)
	case err != nil:
		return nil, c.explain(err, "secretsmanager:GetSecretValue", resource)
	case out.SecretString != nil:
		return []byte(*out.SecretString), nil
	case out.SecretBinary != nil:
		return out.SecretBinary, nil
	}
	return nil, retry.Transient(fmt.Errorf("the answer for %s holds no value", resource))
}

// DeleteSecret makes a secret unreadable at once. An administrator can restore it for seven days.
func (c *Client) DeleteSecret(ctx context.Context, secret Secret) error {
	cfg, err := c.ConfigIn(ctx, secret.Region)
	if err != nil {
		return fmt.Errorf("delete secret %s: %w", secret.ID, err)
	}
	_, err = secretsmanager.NewFromConfig(cfg).DeleteSecret(ctx, &secretsmanager.DeleteSecretInput{
		SecretId: &secret.ID, RecoveryWindowInDays: new(int64(7)),
	})
	if isSecretGone(err) {
		return nil
	}
	return c.explain(err, "secretsmanager:DeleteSecret", fmt.Sprintf("secret %s in %s", secret.ID, cfg.Region))
}

func isSecretGone(err error) bool {
	code := errorCode(err)
	// A pending deletion has no code of its own.
	return code == "ResourceNotFoundException" || code == "InvalidRequestException" && strings.Contains(err.Error(), "delet")
}
