package downloads

import (
	"context"
	"fmt"
	"io"
	"os"

	"bootagent/internal/fetch"
	"bootagent/internal/fetch/archive"
	"bootagent/internal/fetch/content"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
	"bootagent/internal/retry"
)

func (j *job) installFile(ctx context.Context) error {
	if j.spec.Decompress {
		return j.installDecompressed(ctx)
	}
	file, err := j.fetch(ctx, j.spec.target())
	if err != nil {
		return err
	}
	return j.commit(file)
}

func (j *job) packedPath() string { return j.spec.target() + ".packed" }

func (j *job) installDecompressed(ctx context.Context) error {
	packed, err := j.fetchArchive(ctx, j.packedPath())
	if err != nil {
		return err
	}
	pending, err := atomicfile.Create(j.spec.target())
	if err != nil {
		return err
	}
	defer pending.Discard()
	hash := digest.SHA256.New()
	if err := packed.Decompress(ctx, io.MultiWriter(pending, hash)); err != nil {
		return retry.Permanent(fmt.Errorf("decompress the download: %w", mounts.Explain(j.spec.target(), err)))
	}
	return j.commit(fetch.File{Pending: pending, Digest: hash.Digest()})
}

// packedFile is a verified download that is yet to be unpacked.
type packedFile struct {
	archive.Archive
	digest digest.Digest
}

func (j *job) fetchArchive(ctx context.Context, beside string) (packedFile, error) {
	file, err := j.fetch(ctx, beside)
	if err != nil {
		return packedFile{}, err
	}
	info, err := file.Stat()
	if err != nil {
		return packedFile{}, err
	}
	return packedFile{archive.Archive{File: file, Size: info.Size(), MaxSize: int64(j.spec.MaxUnpackedSize)}, file.Digest}, nil
}

func (j *job) commit(file fetch.File) error {
	if err := j.checkProgram(file.File); err != nil {
		return err
	}
	if err := file.Commit(j.attributes()); err != nil {
		return err
	}
	return j.saveFile(file.Digest)
}

// checkProgram refuses to make a file executable that could not run.
func (j *job) checkProgram(file *os.File) error {
	if !j.spec.isExecutable() {
		return nil
	}
	head := content.HeadOf(file)
	switch {
	case head.IsHTML():
		return fmt.Errorf("%s: %w", j.spec.target(), content.ErrHTMLProgram)
	case len(head) == 0 && j.spec.Unverified:
		return fmt.Errorf("%s would be an empty program; check the URL", j.spec.target())
	case !j.spec.RunsHere:
		return nil
	}
	var programs content.Programs
	programs.Add(j.spec.target(), head)
	return programs.Check()
}
