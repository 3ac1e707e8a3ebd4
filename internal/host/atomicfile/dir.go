package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"bootagent/internal/host/mounts"
)

// MkdirAll makes dir and its missing parents with mode 0755, so that they survive a power cut.
// It refuses a dir that is reached through a planted link.
func MkdirAll(dir string) error {
	if err := CheckLinks(dir); err != nil {
		return err
	}
	return mkdirAll(dir)
}

func mkdirAll(dir string) error {
	if info, err := os.Stat(dir); err == nil {
		if !info.IsDir() {
			return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
		}
		return nil
	} else if target, linkErr := os.Readlink(dir); linkErr == nil && errors.Is(err, fs.ErrNotExist) {
		// What it leads to may belong on a disk that is not mounted yet.
		return fmt.Errorf("%s is a link to %s, which does not exist; make that directory first, or remove the link", dir, target)
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := mkdirAll(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return mounts.Explain(dir, err)
	}
	return SyncDir(parent)
}

// SyncDir makes the renames in dir durable.
func SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Symlink points path at target, replacing what is there in one step.
func Symlink(target, path string) error {
	if err := MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	temp := TempPath(path)
	_ = os.Remove(temp) // Left by a crash, if it is there at all.
	if err := os.Symlink(target, temp); err != nil {
		return mounts.Explain(path, err)
	}
	if err := os.Rename(temp, path); err != nil {
		_ = os.Remove(temp)
		return err
	}
	return SyncDir(filepath.Dir(path))
}
