package fetch

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"bootagent/internal/fetch/content"
)

// Peek reads the first bytes at one of the download's URLs, to see that the file could be had.
func (d *Download) Peek(ctx context.Context, u *url.URL) (http.Header, error) {
	response, err := d.getter(u)(ctx, http.Header{})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	head, err := io.ReadAll(io.LimitReader(response.Body, 1024))
	if err == nil && content.Head(head).IsHTML() && !d.request.AllowHTML {
		err = errHTML
	}
	return response.Header, err
}
