// Package transfer copies one file from a server to the disk: in parallel ranges where the server
// allows, resuming where an earlier attempt stopped, and showing the bytes in order as they arrive.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"bootagent/internal/retry"
)

// Get requests the file once, with these headers added, and returns a 2xx response or an error.
type Get func(ctx context.Context, header http.Header) (*http.Response, error)

// Transfer fills File. Keep it between attempts, so that they resume.
type Transfer struct {
	Budget *Budget
	File   *os.File
	// Begin is called each time that the file starts from its first byte. The writer that it returns
	// gets every byte once, in order.
	Begin func(http.Header) (io.Writer, error)
	// Progress is told the bytes so far and the size, which is negative if unknown.
	Progress func(received, size int64)
	// Verified says that the caller checks a digest. Only then are ranges joined that the server does
	// not vouch for as being of one version.
	Verified bool

	source string // Whose bytes are in File.
	object object
	ledger *ledger
	// serial is set once ranges in parallel have gone wrong with this source.
	serial bool
	sink   io.Writer
	shown  int64 // How much sink has seen.
}

// Run makes one attempt to complete the file from source, which get reads.
func (t *Transfer) Run(ctx context.Context, source string, get Get) error {
	if t.source == source && t.canResume() {
		err := t.fetch(ctx, get, nil)
		if !errors.Is(err, errStartOver) {
			return err
		}
		t.Reset()
	}
	err := t.start(ctx, source, get)
	if errors.Is(err, errStartOver) {
		t.Reset()
		err = t.start(ctx, source, get)
	}
	return err
}

// Reset forgets the bytes so far. If they came in ranges, which may be what spoiled them, the
// source's next transfer is one plain request.
func (t *Transfer) Reset() { t.ledger, t.serial = nil, t.serial || t.object.isDivisible() }

// Kept returns how many bytes from source another attempt would not fetch again.
func (t *Transfer) Kept(source string) int64 {
	if t.source != source || !t.canResume() {
		return 0
	}
	return t.ledger.progress().received
}

func (t *Transfer) canResume() bool {
	return t.ledger != nil && t.object.size != endless && (t.Verified || t.object.version != "")
}

// start asks for the whole file. That suits every server, and only such an answer from S3 has the
// object's checksum.
func (t *Transfer) start(ctx context.Context, source string, get Get) error {
	if err := t.Budget.Acquire(ctx); err != nil {
		return err
	}
	requestCtx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	response, err := get(requestCtx, http.Header{})
	if err == nil {
		defer response.Body.Close()
		err = t.begin(source, response)
	}
	if err != nil {
		t.Budget.Release()
		return err
	}
	return t.fetch(ctx, get, &stream{body: response.Body, hangUp: hangUp})
}

func (t *Transfer) begin(source string, response *http.Response) (err error) {
	if response.StatusCode != http.StatusOK {
		return retry.Transient(fmt.Errorf("the server answered HTTP %d in place of the file", response.StatusCode))
	}
	t.serial = t.serial && t.source == source
	t.source, t.object, t.ledger, t.shown = source, describe(response), nil, 0
	if t.sink, err = t.Begin(response.Header); err != nil {
		return err
	}
	if err := t.File.Truncate(0); err != nil {
		return err
	}
	if t.object.size != endless {
		if err := reserve(t.File, t.object.size); err != nil {
			return err
		}
	}
	t.ledger = newLedger(t.object.size)
	return nil
}
