package archive

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
)

// Writing MaxEntries files only to refuse them would take long. So an archive whose first
// countAfter entries took under tinyEntry bytes each is counted to its end before it goes on.
const countAfter, tinyEntry = 1000, 128

func (a Archive) walkTar(ctx context.Context, s *stream, visit func(Entry) error) error {
	// The holes of a sparse file are in no stream, so bodies are metered apart.
	var written int64
	return eachHeader(s, func(count int, header *tar.Header, body io.Reader) error {
		if count == countAfter && s.allowance.packed < countAfter*tinyEntry {
			if err := a.countTar(ctx); err != nil {
				return err
			}
		}
		entry := Entry{
			Name: header.Name, Mode: fs.FileMode(header.Mode).Perm(), ModTime: header.ModTime,
			Body: &meter{ctx: ctx, from: body, total: &written, check: s.allowance.check},
		}
		switch header.Typeflag {
		case tar.TypeXGlobalHeader: // git archive puts the commit's id in one.
			return nil
		case tar.TypeReg, tar.TypeGNUSparse:
		case tar.TypeDir:
			entry.Mode |= fs.ModeDir
		case tar.TypeSymlink:
			entry.Mode, entry.Target = entry.Mode|fs.ModeSymlink, header.Linkname
		case tar.TypeLink:
			entry.Target = header.Linkname
		default:
			entry.Mode |= fs.ModeIrregular
		}
		return visit(entry)
	})
}

func (a Archive) countTar(ctx context.Context) error {
	s, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	return eachHeader(s, func(int, *tar.Header, io.Reader) error { return nil })
}

func eachHeader(s *stream, visit func(count int, header *tar.Header, body io.Reader) error) error {
	reader := tar.NewReader(s)
	for count := 1; ; count++ {
		header, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, s) // The compression's own checksum comes last.
			return err
		case err != nil:
			return err
		case count > MaxEntries:
			return ErrTooManyEntries
		}
		if err := visit(count, header, reader); err != nil {
			return err
		}
	}
}
