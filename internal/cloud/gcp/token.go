package gcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/retry"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

const (
	tokenVariable   = "CLOUDSDK_AUTH_ACCESS_TOKEN"
	keyFileVariable = "GOOGLE_APPLICATION_CREDENTIALS"
	serviceAccount  = "instance/service-accounts/default/"
)

var errNoCredentials = errors.New("no Google Cloud credentials: this is not a GCE VM, and the environment has none; " +
	"set " + keyFileVariable + " or " + tokenVariable + ", or pass --cloud gcp if it is one")

type token struct {
	value   secrets.Value
	expires time.Time
}

// AccessToken fetches a fresh OAuth token of the VM's service account, or of the environment's credentials.
func (c *Client) AccessToken(ctx context.Context) (secrets.Value, error) {
	fresh, err := c.fetchToken(ctx)
	return fresh.value, err
}

func (c *Client) cachedToken(ctx context.Context) (secrets.Value, error) {
	cached, err := c.token.Get(ctx, c.fetchToken)
	if err == nil && time.Until(cached.expires) < time.Minute {
		c.token.Forget()
		cached, err = c.token.Get(ctx, c.fetchToken)
	}
	return cached.value, err
}

func (c *Client) fetchToken(ctx context.Context) (token, error) {
	switch {
	case os.Getenv(tokenVariable) != "":
		return token{value: secrets.New(os.Getenv(tokenVariable))}, nil
	case os.Getenv(keyFileVariable) != "":
		return c.tokenFromKey(ctx, os.Getenv(keyFileVariable))
	case c.server == nil:
		return token{}, errNoCredentials
	}
	content, err := c.Metadata(ctx, serviceAccount+"token")
	if errors.Is(err, absent.Err) {
		return token{}, retry.Transient(errors.New("this VM has no service account; attach one with the cloud-platform scope"))
	}
	if err != nil {
		return token{}, retry.After(fmt.Errorf("get the service account's token: %w", err), retry.Delay(err))
	}
	var answer struct {
		AccessToken string `json:"access_token"`
		ExpiresIn   int    `json:"expires_in"`
	}
	if json.Unmarshal([]byte(content), &answer) != nil || answer.AccessToken == "" {
		return token{}, retry.Transient(errors.New("the metadata server's answer holds no access token"))
	}
	return token{secrets.New(answer.AccessToken), time.Now().Add(time.Duration(answer.ExpiresIn) * time.Second)}, nil
}

// tokenFromKey takes only a service account's key. The other kinds of file can name metadata
// addresses to dial and programs to run.
func (c *Client) tokenFromKey(ctx context.Context, path string) (token, error) {
	key, err := credentials.NewCredentialsFromFile(credentials.ServiceAccount, path, &credentials.DetectOptions{
		Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"},
		Client: c.web.HTTP(),
	})
	if err != nil {
		return token{}, fmt.Errorf("%s must name a service account's key file: %w", keyFileVariable, err)
	}
	issued, err := key.Token(ctx)
	if err != nil {
		err = fmt.Errorf("get a token with the key in %s: %w", path, err)
		if refused, ok := errors.AsType[*auth.Error](err); ok && refused.Temporary() {
			err = retry.Transient(err)
		}
		return token{}, err
	}
	return token{secrets.New(issued.Value), issued.Expiry}, nil
}

// explain names what failed. A denial is transient, since a grant takes minutes to spread.
func (c *Client) explain(ctx context.Context, err error, permission, resource string) error {
	switch web.StatusCode(err) {
	case http.StatusUnauthorized:
		c.token.Forget()
		return retry.Transient(fmt.Errorf("%s on %s: the token of %s was not accepted: %w", permission, resource, c.caller(ctx), err))
	case http.StatusForbidden:
		return retry.After(fmt.Errorf("%s is denied %s on %s (%w); grant a role with that permission, and check that the VM has the cloud-platform scope",
			c.caller(ctx), permission, resource, err), retry.Delay(err))
	}
	return fmt.Errorf("%s on %s: %w", permission, resource, err)
}

func (c *Client) caller(ctx context.Context) string {
	for _, variable := range []string{tokenVariable, keyFileVariable} {
		if os.Getenv(variable) != "" {
			return "the account in " + variable
		}
	}
	if email, err := c.Fact(ctx, serviceAccount+"email"); err == nil {
		return "the service account " + email
	}
	return "this machine"
}
