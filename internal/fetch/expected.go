package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"bootagent/internal/fetch/checksums"
	"bootagent/internal/fetch/content"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/fetch/signature"
	"bootagent/internal/retry"
	"bootagent/internal/web"
)

// maxListSize bounds a checksum file or a signature, which are held in memory.
const maxListSize = 8 << 20

// Expected returns the digest that the file must have, reading the checksum file if there is one.
// It is empty if only the store can tell, or nobody.
func (d *Download) Expected(ctx context.Context) (digest.Digest, error) {
	if d.request.Checksums == nil {
		return d.request.Digest, nil
	}
	if d.listed != "" {
		return d.listed, nil
	}
	err := d.lists.try(ctx, func(u *url.URL) (err error) {
		if d.listed, err = d.readList(ctx, u); err != nil {
			return naming(u, err)
		}
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("checksum file: %w", err)
	}
	return d.listed, nil
}

func (d *Download) readList(ctx context.Context, u *url.URL) (digest.Digest, error) {
	text, err := d.readSmall(ctx, u)
	if err != nil {
		return "", err
	}
	signed, inline := signature.SplitClearsigned(text)
	switch key := d.request.Checksums.Key; {
	case key == nil:
	case len(d.request.Checksums.SignatureURLs) > 0:
		err = d.signatures.try(ctx, func(u *url.URL) error { return d.verifyDetached(ctx, u, text) })
	case inline == nil:
		err = errors.New("it is not clearsigned; give the URL of its signature as checksums.signature")
	default:
		err = key.Verify(signed, inline)
	}
	if err != nil {
		return "", err
	}
	return checksums.Parse(signed).Find(d.request.entryNames())
}

func (d *Download) verifyDetached(ctx context.Context, u *url.URL, text []byte) error {
	detached, err := d.readSmall(ctx, u)
	if err != nil {
		return naming(u, err)
	}
	if err := d.request.Checksums.Key.Verify(text, detached); err != nil {
		return wrongBytes{err}
	}
	return nil
}

func (r Request) entryNames() []string {
	if r.Checksums.Entry != "" {
		return []string{r.Checksums.Entry}
	}
	var names []string
	for _, u := range r.URLs {
		names = append(names, checksums.Names(u.Path)...)
	}
	return names
}

func (d *Download) readSmall(ctx context.Context, u *url.URL) ([]byte, error) {
	if err := d.fetcher.budget.Acquire(ctx); err != nil {
		return nil, err
	}
	defer d.fetcher.budget.Release()
	response, err := d.getter(u)(ctx, http.Header{})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := web.Decoded(response)
	if err != nil {
		return nil, retry.Transient(err)
	}
	text, err := io.ReadAll(io.LimitReader(body, maxListSize+1))
	switch {
	case err != nil:
		return nil, retry.Transient(err)
	case content.Head(text[:min(len(text), 1024)]).IsHTML():
		return nil, errHTML
	case len(text) > maxListSize:
		return nil, fmt.Errorf("it is larger than %d MiB; check that the URL is the right one", maxListSize>>20)
	}
	return text, nil
}
