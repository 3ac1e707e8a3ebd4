package aws

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// sendThrough ends the SDK's middleware with client. The plain way, config.WithHTTPClient, is
// refused when AWS_CA_BUNDLE is set, and a client that is swapped in after loading would miss
// the credential providers, which are made during it.
func sendThrough(client *http.Client) func(*middleware.Stack) error {
	send := func(ctx context.Context, in middleware.DeserializeInput, _ middleware.DeserializeHandler) (
		middleware.DeserializeOutput, middleware.Metadata, error,
	) {
		response, meta, err := smithyhttp.NewClientHandlerWithOptions(withOwnBody(client)).Handle(ctx, in.Request)
		return middleware.DeserializeOutput{RawResponse: response}, meta, err
	}
	return func(stack *middleware.Stack) error {
		return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("Send", send), middleware.After)
	}
}

// withOwnBody copies each request's body, which is always small. The SDK closes its own as soon as
// the answer starts; if net/http has not yet seen that body's end, it drops the connection mid-answer.
func withOwnBody(client *http.Client) smithyhttp.ClientDoFunc {
	return func(request *http.Request) (*http.Response, error) {
		if request.ContentLength <= 0 {
			return client.Do(request)
		}
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return nil, err
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		return client.Do(request)
	}
}
