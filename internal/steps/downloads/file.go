package downloads

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"bootagent/internal/fetch/digest"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
	"bootagent/internal/web"
)

func (j *job) convergeFile(ctx context.Context) error {
	path := j.spec.target()
	if j.spec.isExecutable() && j.spec.RunsHere {
		if err := mounts.CheckExecutable(path); err != nil {
			return err
		}
	}
	info, err := statTarget(path)
	if err != nil {
		return err
	}
	var current digest.Known
	if info != nil {
		if current, err = j.currentFile(ctx, info); err != nil {
			return err
		}
	}
	switch {
	case current.Digest == "":
		summary := fmt.Sprintf("download %s to %s", web.SafeURL(j.request.URLs[0]), path)
		if info != nil && j.record.Source == j.source {
			summary += ", which was modified"
		}
		err = j.task.Change(summary, func() error { return j.installFile(ctx) })
	case !j.attributes().Match(info):
		err = j.task.Change("set the mode and owner of "+path, func() error { return j.setAttributes(current.Digest) })
	case current != j.record.File || j.source != j.record.Source:
		err = j.save(record{File: current})
	}
	if j.record.Source == j.source { // It always is, except in a plan.
		current = j.record.File
	}
	j.task.SetFingerprint(string(current.Digest), j.attributes().Mode.String(), string(j.spec.Owner))
	return err
}

func (j *job) attributes() atomicfile.Attributes {
	return atomicfile.Attributes{Mode: j.spec.Mode.Or(0o644), Owner: j.owner}
}

// statTarget returns nil if path is free, or a link to be replaced.
func statTarget(path string) (fs.FileInfo, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case info.Mode().Type() == fs.ModeSymlink:
		return nil, nil
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is a directory or a device; path must name the file itself", path)
	}
	return info, nil
}

// currentFile returns the target's digest if it is the wanted one, and otherwise nothing. The
// network is asked only if the record cannot tell.
func (j *job) currentFile(ctx context.Context, info fs.FileInfo) (digest.Known, error) {
	if j.record.Source == j.source {
		if known, err := j.fileIfIs(j.record.File.Digest, info); err != nil || known.Digest != "" {
			return known, err
		}
	}
	if j.spec.Decompress {
		return digest.Known{}, nil
	}
	want, err := j.download.Expected(ctx)
	if err != nil || want == "" {
		return digest.Known{}, err
	}
	return j.fileIfIs(want, info)
}

func (j *job) fileIfIs(want digest.Digest, info fs.FileInfo) (_ digest.Known, err error) {
	if j.seen.Identity == "" {
		j.seen = j.record.File
	}
	if j.seen, err = j.seen.Update(os.OpenFile, j.spec.target(), info, want.Algorithm()); err != nil || j.seen.Digest != want {
		return digest.Known{}, err
	}
	return j.seen, nil
}

func (j *job) setAttributes(sum digest.Digest) error {
	file, err := os.OpenFile(j.spec.target(), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := j.checkProgram(file); err != nil {
		return err
	}
	if err := errors.Join(j.attributes().Set(file), file.Sync()); err != nil {
		return mounts.Explain(j.spec.target(), err)
	}
	return j.saveFile(sum)
}

func (j *job) saveFile(sum digest.Digest) error {
	info, err := os.Lstat(j.spec.target())
	if err != nil {
		return err
	}
	return j.save(record{File: digest.Known{Digest: sum, Identity: digest.Identity(info)}})
}
