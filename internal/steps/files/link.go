package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
)

func (s *step) convergeLink(task *bootstrap.Task) error {
	path := string(s.Path)
	task.SetFingerprint(s.Link)
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSymlink:
		return fmt.Errorf("%s is not a link, so its content would be lost; move it away, or choose another path", path)
	case linksTo(path, s.Link):
		return nil
	}
	return task.Change(fmt.Sprintf("link %s to %s", path, s.Link), func() error { return atomicfile.Symlink(s.Link, path) })
}

func linksTo(path, target string) bool {
	current, err := os.Readlink(path)
	return err == nil && current == target
}
