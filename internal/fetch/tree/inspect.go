package tree

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"bootagent/internal/fetch/digest"
)

// Condition is how a tree compares with its manifest.
type Condition struct {
	// Damaged names the first item that is missing or has other content.
	Damaged string
	// Drifted names the files that have only the wrong mode or owner.
	Drifted []string
	// Reread is set if files had to be read, and the manifest now has their new identities.
	Reread bool
}

// Inspect compares Dir with the manifest. It reads only the files whose identity has changed.
func (t Tree) Inspect(ctx context.Context, manifest Manifest) (Condition, error) {
	root, err := os.OpenRoot(t.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return Condition{Damaged: "."}, nil
	} else if err != nil {
		return Condition{}, err
	}
	defer root.Close()
	var condition Condition
	for _, name := range slices.Sorted(maps.Keys(manifest)) {
		if err := ctx.Err(); err != nil {
			return Condition{}, err
		}
		item := manifest[name]
		now, info := look(root, name, item)
		if info == nil || now.Digest != item.Digest || now.Link != item.Link {
			condition.Damaged = name
			break
		}
		if item.Mode.IsRegular() && (info.Mode() != item.Mode || !t.Owner.Owns(info)) {
			condition.Drifted = append(condition.Drifted, name)
		}
		if now != item {
			manifest[name], condition.Reread = now, true
		}
	}
	return condition, nil
}

// look returns an item as it is now. There is no info if it is unreadable or of another type.
func look(root *os.Root, name string, item Item) (Item, fs.FileInfo) {
	stat := root.Lstat
	if item.Mode.IsDir() {
		stat = root.Stat
	}
	info, err := stat(name)
	switch {
	case err != nil || info.Mode().Type() != item.Mode.Type():
		return item, nil
	case item.Mode.IsRegular():
		item.Known, err = item.Update(root.OpenFile, name, info, digest.SHA256)
	case item.Link != "":
		item.Link, err = root.Readlink(name)
	}
	if err != nil {
		return item, nil
	}
	return item, info
}

// Restore puts back the mode and owner of files that have drifted.
func (t Tree) Restore(manifest Manifest, names []string) error {
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range names {
		if err := errors.Join(t.chown(root, name), root.Chmod(name, manifest[name].Mode)); err != nil {
			return err
		}
	}
	return nil
}
