package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
)

// convergeDirectory leaves alone the mode and owner that the config does not give, and never recurses.
func (s *step) convergeDirectory(task *bootstrap.Task) error {
	path := string(s.Path)
	summary, mode := "make the directory "+path, fs.FileMode(0o755)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is not a directory; move it away, or choose another path", path)
	default:
		summary, mode = "set the mode and owner of "+path, info.Mode()&^fs.ModeType
	}
	attributes, err := s.attributes(mode)
	if err != nil || (info != nil && attributes.Match(info)) {
		return err
	}
	return task.Change(summary, func() error {
		if err := atomicfile.MkdirAll(path); err != nil {
			return err
		}
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(attributes.Set(dir), dir.Sync(), dir.Close())
	})
}
