package tree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"bootagent/internal/fetch/archive"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
	"bootagent/internal/retry"
)

// Extract unpacks the archive into Dir. Nothing there changes before all of it has been accepted
// and synced. Previous is what the last Extract returned, if anything.
func (t Tree) Extract(ctx context.Context, from archive.Archive, previous Manifest) (Manifest, error) {
	manifest, err := t.extract(ctx, from, previous)
	if _, isRename := errors.AsType[*os.LinkError](err); isRename && errors.Is(err, fs.ErrExist) {
		return nil, retry.Transient(err) // Another download has just made the same directory.
	}
	// A verified archive that ends early will do so again.
	return manifest, retry.Permanent(mounts.Explain(t.Dir, err))
}

func (t Tree) extract(ctx context.Context, from archive.Archive, previous Manifest) (Manifest, error) {
	scratch := t.scratchDir()
	if err := atomicfile.MkdirAll(scratch); err != nil {
		return nil, err
	}
	base, err := os.OpenRoot(scratch)
	if err != nil {
		return nil, err
	}
	defer base.Close()
	// The outer directory is private, whatever modes the archive gives.
	if err := base.Mkdir(t.stageName(), 0o700); err != nil {
		return nil, err
	}
	defer func() { _ = base.RemoveAll(t.stageName()) }() // The next run tries again.
	staged := path.Join(t.stageName(), "tree")
	manifest, err := t.unpackIn(ctx, from, base, staged)
	if err != nil {
		return nil, err
	}

	if scratch == t.Dir {
		err = (&merge{Tree: t, root: base, staged: staged, manifest: manifest, previous: previous}).run()
	} else if err = base.Rename(staged, filepath.Base(t.Dir)); err == nil {
		err = syncWith(base, ".", (*os.File).Sync)
	}
	if err != nil {
		return nil, err
	}
	return manifest, t.identify(manifest)
}

func (t Tree) unpackIn(ctx context.Context, from archive.Archive, base *os.Root, name string) (Manifest, error) {
	if err := base.Mkdir(name, 0o700); err != nil {
		return nil, err
	}
	root, err := base.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return t.unpack(ctx, from, root)
}

// identify notes each file's identity. It comes last, because a rename or a hard link changes that.
func (t Tree) identify(manifest Manifest) error {
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, item := range manifest {
		if item.Mode.IsRegular() {
			info, err := root.Lstat(name)
			if err != nil {
				return err
			}
			item.Identity = digest.Identity(info)
			manifest[name] = item
		}
	}
	return nil
}
