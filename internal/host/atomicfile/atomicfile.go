// Package atomicfile replaces files so that a reader, or the next boot, sees the old one or the
// new one and never a part.
package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"bootagent/internal/host/account"
	"bootagent/internal/host/mounts"
)

// Attributes are what a file has besides its content.
type Attributes struct {
	Mode fs.FileMode
	// Nil keeps the owner of the file that is replaced.
	Owner *account.IDs
}

// Match reports whether a file has these attributes.
func (a Attributes) Match(info fs.FileInfo) bool {
	return info.Mode()&^fs.ModeType == a.Mode && a.Owner.Owns(info)
}

// Set gives an open file or directory these attributes.
func (a Attributes) Set(file *os.File) error {
	// Owner first: a chown clears the setuid bit.
	if a.Owner != nil {
		if err := file.Chown(a.Owner.UID, a.Owner.GID); err != nil {
			return err
		}
	}
	return file.Chmod(a.Mode)
}

// TempPath is where the next version of path is prepared. The name is fixed, so that the next run
// finds what a crash left; the converge lock keeps two writers apart.
func TempPath(path string) string {
	const prefix, suffix, nameMax = ".", ".bootagent-tmp", 255
	dir, name := filepath.Split(path)
	return dir + prefix + name[:min(len(name), nameMax-len(prefix+suffix))] + suffix
}

// Pending is a file that is being written beside its target, readable only by the agent.
type Pending struct {
	*os.File
	target    string
	committed bool
}

// Create starts the next version of path, and makes missing parents. The caller defers Discard.
func Create(path string) (*Pending, error) {
	if err := MkdirAll(filepath.Dir(path)); err != nil {
		return nil, err
	}
	// Remove, then create exclusively: a link planted at the name must not be followed.
	if err := os.RemoveAll(TempPath(path)); err != nil {
		return nil, mounts.Explain(path, err)
	}
	file, err := os.OpenFile(TempPath(path), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, mounts.Explain(path, err)
	}
	return &Pending{File: file, target: path}, nil
}

// Commit syncs the file and renames it into place.
func (p *Pending) Commit(attributes Attributes) error {
	if old, err := os.Lstat(p.target); err == nil && attributes.Owner == nil && os.Geteuid() == 0 {
		attributes.Owner = new(account.OwnerOf(old))
	}
	if err := errors.Join(attributes.Set(p.File), p.Sync(), p.Close()); err != nil {
		return mounts.Explain(p.target, err)
	}
	if err := os.Rename(p.Name(), p.target); err != nil {
		return mounts.Explain(p.target, err)
	}
	p.committed = true
	return SyncDir(filepath.Dir(p.target))
}

// Discard removes the file unless it was committed.
func (p *Pending) Discard() {
	if !p.committed {
		_ = p.Close()
		_ = os.Remove(p.Name())
	}
}

// Write replaces path with content.
func Write(path string, content []byte, attributes Attributes) error {
	pending, err := Create(path)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer pending.Discard()
	if _, err := pending.Write(content); err != nil {
		return mounts.Explain(path, err)
	}
	return pending.Commit(attributes)
}
