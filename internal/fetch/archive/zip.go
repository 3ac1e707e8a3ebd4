package archive

import (
	"archive/zip"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
)

const maxLinkTarget = 4096

func (a Archive) walkZip(ctx context.Context, visit func(Entry) error) error {
	file := &rationed{ReaderAt: a.File, left: MaxNameBytes}
	reader, err := zip.NewReader(file, a.Size)
	if err != nil {
		return err
	}
	file.left = math.MaxInt64
	if len(reader.File) > MaxEntries {
		return ErrTooManyEntries
	}
	// The reader holds each entry to the size that it declares, so the sum can be judged first.
	allowed := allowance{maxSize: a.MaxSize, packed: a.Size}
	var total int64
	for _, member := range reader.File {
		total += int64(min(member.UncompressedSize64, 1<<60))
		if err := allowed.check(total); err != nil {
			return err
		}
	}
	for _, member := range reader.File {
		if err := visitZipMember(ctx, member, visit); err != nil {
			return err
		}
	}
	return nil
}

func visitZipMember(ctx context.Context, member *zip.File, visit func(Entry) error) error {
	const encrypted = 1
	if member.Flags&encrypted != 0 {
		return fmt.Errorf("%q is encrypted, which is not supported", member.Name)
	}
	body, err := member.Open()
	if err != nil {
		return fmt.Errorf("%q: %w", member.Name, err)
	}
	defer body.Close()
	entry := Entry{
		// Some Windows tools write their own separator.
		Name: strings.ReplaceAll(member.Name, `\`, "/"), Mode: member.Mode(), ModTime: member.Modified,
		Body: &meter{ctx: ctx, from: body, total: new(int64)},
	}
	if strings.HasSuffix(entry.Name, "/") {
		entry.Mode = fs.ModeDir | entry.Mode.Perm()
		if entry.Mode&0o100 == 0 { // A file's default, from a tool that records none for a directory.
			entry.Mode |= 0o755
		}
	}
	if entry.Mode.Perm() == 0 { // Not every tool records a mode.
		entry.Mode |= 0o644
	}
	if entry.Mode.Type() == fs.ModeSymlink {
		target, err := io.ReadAll(io.LimitReader(body, maxLinkTarget))
		if err != nil {
			return fmt.Errorf("%q: %w", member.Name, err)
		}
		entry.Target = string(target)
	}
	return visit(entry)
}

// rationed stops archive/zip from loading a directory of any size.
type rationed struct {
	io.ReaderAt
	left int64
}

func (r *rationed) ReadAt(p []byte, offset int64) (int, error) {
	if r.left -= int64(len(p)); r.left < 0 {
		return 0, ErrTooManyEntries
	}
	return r.ReaderAt.ReadAt(p, offset)
}
