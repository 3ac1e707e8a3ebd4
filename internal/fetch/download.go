package fetch

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"bootagent/internal/fetch/digest"
	"bootagent/internal/fetch/transfer"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
	"bootagent/internal/retry"
	"bootagent/internal/web"
)

// Download is one file on its way. Each call makes one attempt and marks its error for the retry
// policy. Keep the Download between attempts, so that they resume, and Close it in the end.
type Download struct {
	fetcher                    *Fetcher
	request                    Request
	mirrors, lists, signatures *mirrors
	// listed is the digest from the checksum file, once that has been read.
	listed digest.Digest

	pending  *atomicfile.Pending
	transfer transfer.Transfer
	check    *check
}

// File is a verified file beside its target. Commit puts it in place.
type File struct {
	*atomicfile.Pending
	Digest digest.Digest
}

// Start prepares a download. Nothing is requested or written yet.
func (f *Fetcher) Start(request Request) *Download {
	d := &Download{fetcher: f, request: request, mirrors: newMirrors(request.URLs)}
	if request.Checksums != nil {
		d.lists, d.signatures = newMirrors(request.Checksums.URLs), newMirrors(request.Checksums.SignatureURLs)
	}
	return d
}

// Fetch gets the file and leaves it beside path. Progress is told the bytes so far, often, and the
// size, which is negative if unknown.
func (d *Download) Fetch(ctx context.Context, path string, progress func(received, size int64)) (File, error) {
	want, err := d.Expected(ctx)
	if err != nil {
		return File{}, err
	}
	if d.pending == nil {
		if d.pending, err = atomicfile.Create(path); err != nil {
			return File{}, err
		}
		d.transfer = transfer.Transfer{Budget: d.fetcher.budget, File: d.pending.File, Verified: !d.request.Unverified}
	}
	d.transfer.Progress = progress
	if err := d.mirrors.try(ctx, func(u *url.URL) error { return d.fetchFrom(ctx, u, want) }); err != nil {
		return File{}, mounts.Explain(path, err)
	}
	return File{Pending: d.pending, Digest: d.check.hash.Digest()}, nil
}

func (d *Download) fetchFrom(ctx context.Context, u *url.URL, want digest.Digest) error {
	d.transfer.Begin = func(header http.Header) (_ io.Writer, err error) {
		d.check, err = d.request.newCheck(u, want, header)
		return d.check, err
	}
	keptBefore := d.transfer.Kept(u.String())
	if err := d.transfer.Run(ctx, u.String(), d.getter(u)); err != nil {
		err = naming(u, err)
		// Stay with a mirror for as long as each attempt gets further.
		if d.transfer.Kept(u.String()) > keptBefore && retry.IsTransient(err) && retry.Delay(err) == 0 {
			return resumable{err}
		}
		return err
	}
	if want != "" {
		d.check.want = want // The checksum file may have been read again since the transfer began.
	}
	if err := d.check.verify(d.pending); err != nil {
		d.transfer.Reset()
		d.listed = "" // A new release may have replaced both files.
		return naming(u, err)
	}
	return nil
}

// Close removes the file unless it was committed.
func (d *Download) Close() {
	if d.pending != nil {
		d.pending.Discard()
		d.pending = nil
	}
}

// naming puts the URL before an error that does not give it yet.
func naming(u *url.URL, err error) error {
	if strings.Contains(err.Error(), web.SafeURL(u)) {
		return err
	}
	return fmt.Errorf("%s: %w", web.SafeURL(u), err)
}
