// Package archive reads tar and zip archives and compressed files, within limits. It tells them
// apart by content, and writes nothing.
package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"time"
)

// Archive is a packed file.
type Archive struct {
	File io.ReaderAt
	Size int64
	// MaxSize bounds the unpacked bytes. Zero means a limit that follows from Size.
	MaxSize int64
}

// Entry is one member, as the archive gives it: nothing in it has been checked.
type Entry struct {
	Name string
	// Mode holds the type too. A hard link is a regular file with a Target.
	Mode    fs.FileMode
	Target  string
	ModTime time.Time
	// Body is good until the visit returns.
	Body io.Reader
	// Bare marks the content of a compressed file that is no archive, and so has no name.
	Bare bool
}

// Walk calls visit for each entry, in order.
func (a Archive) Walk(ctx context.Context, visit func(Entry) error) error {
	magic := make([]byte, 4)
	_, _ = a.File.ReadAt(magic, 0) // A shorter file matches nothing.
	if string(magic) == "PK\x03\x04" || string(magic) == "PK\x05\x06" {
		return a.walkZip(ctx, visit)
	}
	s, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	switch {
	case s.isTar():
		return a.walkTar(ctx, s, visit)
	case s.decoder != nil:
		return visit(Entry{Mode: 0o644, Body: s, Bare: true})
	}
	return errors.New("it is not a tar or zip archive, nor compressed with gzip, xz, zstd or bzip2; to keep it as it is, use path in place of extract")
}

// Decompress writes the content of a compressed file.
func (a Archive) Decompress(ctx context.Context, to io.Writer) error {
	s, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	if s.decoder == nil {
		return errors.New("it is not compressed with gzip, xz, zstd or bzip2")
	}
	_, err = io.Copy(to, s)
	return err
}

// stream is a file's bytes, decompressed if they were compressed.
type stream struct {
	*bufio.Reader
	allowance *allowance
	decoder   io.ReadCloser
}

func (a Archive) open(ctx context.Context) (*stream, error) {
	allowed := &allowance{maxSize: a.MaxSize}
	packed := bufio.NewReaderSize(&meter{ctx: ctx, from: io.NewSectionReader(a.File, 0, a.Size), total: &allowed.packed}, 32<<10)
	s := &stream{Reader: packed, allowance: allowed}
	if s.isTar() { // Its first name could look like any magic number.
		return s, nil
	}
	var err error
	if s.decoder, err = decompress(packed); err != nil {
		return nil, explainWindow(err)
	}
	if s.decoder != nil {
		s.Reader = bufio.NewReader(&meter{ctx: ctx, from: s.decoder, total: new(int64), check: allowed.check})
	}
	return s, nil
}

func (s *stream) isTar() bool {
	const magicAt = 257
	head, _ := s.Peek(512) // The meter repeats an error, so the next read reports it.
	if len(head) == 512 && bytes.HasPrefix(head[magicAt:], []byte("ustar")) {
		return true
	}
	_, err := tar.NewReader(bytes.NewReader(head)).Next() // The V7 format has only its header's checksum.
	return err == nil
}

func (s *stream) close() {
	if s.decoder != nil {
		_ = s.decoder.Close()
	}
}
