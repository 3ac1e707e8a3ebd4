// Package tree unpacks an archive into a directory that may hold other files, and tells later
// whether what it put there is intact. All access goes through an os.Root.
package tree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"bootagent/internal/fetch/digest"
	"bootagent/internal/host/account"
	"bootagent/internal/host/atomicfile"
)

// Tree is an archive's place on the disk.
type Tree struct {
	Dir string
	// Name keeps apart the scratch files of archives that share Dir.
	Name      string
	Selection Selection
	// BareName is what the content of a single compressed file is called.
	BareName string
	// Mode, unless zero, replaces the mode of every file.
	Mode  fs.FileMode
	Owner *account.IDs
	// RunsHere refuses programs that could not run.
	RunsHere bool
}

// Manifest is what an archive supplied, by name within Dir. Dir itself is ".".
type Manifest map[string]Item

// Item is a file, a link or a directory.
type Item struct {
	Mode fs.FileMode `json:"mode"`
	digest.Known
	Link string `json:"link,omitempty"`
	// Found marks a directory that was there before, and so keeps its own mode and owner.
	Found bool `json:"found,omitempty"`
}

// ArchivePath is a path to download the archive beside.
func (t Tree) ArchivePath() string { return t.archiveIn(t.scratchDir()) }

// scratchDir is on Dir's file system, which may be a mount of its own. A Dir that does not exist
// is prepared beside its place, and appears whole.
func (t Tree) scratchDir() string {
	if _, err := os.Lstat(t.Dir); err == nil {
		return t.Dir
	}
	return filepath.Dir(t.Dir)
}

func (t Tree) archiveIn(dir string) string { return filepath.Join(dir, t.Name+".archive") }
func (t Tree) stageName() string           { return atomicfile.TempPath(t.Name + ".tree") }

// RemoveLeftovers removes what a crash may have left.
func (t Tree) RemoveLeftovers() error {
	var errs []error
	for _, dir := range []string{t.Dir, filepath.Dir(t.Dir)} {
		for _, path := range []string{atomicfile.TempPath(t.archiveIn(dir)), filepath.Join(dir, t.stageName())} {
			if _, err := os.Lstat(path); err == nil {
				errs = append(errs, os.RemoveAll(path))
			}
		}
	}
	return errors.Join(errs...)
}

func (t Tree) chown(root *os.Root, name string) error {
	if t.Owner == nil {
		return nil
	}
	return root.Lchown(name, t.Owner.UID, t.Owner.GID)
}
