package gcp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"

	secretmanager "cloud.google.com/go/secretmanager/apiv1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"bootagent/internal/cloud/metadata"
	"bootagent/internal/retry"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// secretStore is a client for one secret's region, with the secret's full name. It holds no connection.
type secretStore struct {
	client   *secretmanager.Client
	resource string
}

func (c *Client) openSecret(ctx context.Context, secret Secret) (secretStore, error) {
	token, err := c.cachedToken(ctx)
	if err == nil && secret.Project == "" {
		secret.Project, err = c.project(ctx)
	}
	if err != nil {
		return secretStore{}, fmt.Errorf("reach secret %s: %w", secret.Name, err)
	}
	parent, endpoint := "projects/"+secret.Project, "https://secretmanager.googleapis.com"
	if secret.Region != "" {
		parent, endpoint = parent+"/locations/"+secret.Region, "https://secretmanager."+secret.Region+".rep.googleapis.com"
	}
	if override := os.Getenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER"); override != "" {
		endpoint = metadata.BaseURL(override)
	}
	httpClient := web.WithoutRedirects(c.web.HTTP())
	httpClient.Transport = bearer{token, httpClient.Transport}
	client, err := secretmanager.NewRESTClient(ctx, option.WithHTTPClient(httpClient), option.WithEndpoint(endpoint),
		option.WithLogger(slog.New(slog.DiscardHandler))) // Its debug log prints payloads.
	if err != nil {
		return secretStore{}, fmt.Errorf("make a Secret Manager client: %w", err)
	}
	*client.CallOptions = secretmanager.CallOptions{} // No retries or timeouts but ours.
	return secretStore{client, parent + "/secrets/" + secret.Name}, nil
}

type bearer struct {
	token secrets.Value
	next  http.RoundTripper
}

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+b.token.Reveal())
	return b.next.RoundTrip(request)
}

// plainError gives an SDK error the shape and the mark of one from web.Do.
func plainError(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if transport, ok := errors.AsType[*url.Error](err); ok {
		return transport.Err
	}
	refused, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		// The decoder's own message may quote the secret.
		return retry.Transient(errors.New("the answer was cut short or is not from Secret Manager"))
	}
	status := web.CheckStatus(&http.Response{StatusCode: refused.Code, Header: refused.Header})
	switch {
	case refused.Message != "":
		return fmt.Errorf("%w: %s", status, strings.TrimSuffix(refused.Message, "."))
	case refused.Code == http.StatusNotFound:
		// The status is not wrapped, or the secret would pass for absent.
		return fmt.Errorf("the answer, %s, is not from Secret Manager; check the region and the endpoint", status.Error())
	}
	return status
}
