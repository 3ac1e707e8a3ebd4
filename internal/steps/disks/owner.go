package disks

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
)

// handOver settles the top directory and those that the config names, and nothing inside them.
// Only in a plan can the disk not be there yet.
func (s *Step) handOver(task *bootstrap.Task, top string, isThere bool) error {
	for _, name := range append([]string{"."}, s.spec.directoryNames()...) {
		wanted := Directory{Owner: s.spec.Owner, Mode: s.spec.Mode}
		if name != "." {
			wanted = s.spec.Directories[name]
			wanted.Owner = cmp.Or(wanted.Owner, s.spec.Owner)
		} else if wanted == (Directory{}) {
			continue
		}
		path := filepath.Join(top, name)
		var err error
		if isThere {
			err = settle(task, top, name, wanted)
		} else {
			err = task.Change(wanted.summary(path, name != "."), nil)
		}
		if err != nil {
			return fmt.Errorf("hand over %s: %w", path, mounts.Explain(path, err))
		}
	}
	return nil
}

// settle works through a Root, since the disk's owner can plant links on it and the agent is root.
func settle(task *bootstrap.Task, top, name string, wanted Directory) error {
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	info, err := root.Lstat(name)
	isMissing, mode := errors.Is(err, fs.ErrNotExist), fs.FileMode(0o755)
	switch {
	case isMissing:
	case err != nil:
		return err
	case !info.IsDir():
		return errors.New("it is a file or a link, not a directory; move it away, or choose another name")
	default:
		mode = info.Mode() &^ fs.ModeType
	}
	owner, err := wanted.Owner.Resolve()
	if err != nil && !task.DryRun { // In a plan, the user may be yet to come.
		return err
	}
	attributes := atomicfile.Attributes{Mode: wanted.Mode.Or(mode), Owner: owner}
	if err == nil && !isMissing && attributes.Match(info) {
		return nil
	}
	return task.Change(wanted.summary(filepath.Join(top, name), isMissing), func() error {
		if err := root.MkdirAll(name, 0o755); err != nil {
			return err
		}
		dir, err := root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		return errors.Join(attributes.Set(dir), dir.Sync(), dir.Close())
	})
}

func (d Directory) summary(path string, isMissing bool) string {
	var wishes []string
	if d.Owner != "" {
		wishes = append(wishes, "owner "+string(d.Owner))
	}
	if d.Mode != nil {
		wishes = append(wishes, "mode "+octal(d.Mode.Or(0)))
	}
	if isMissing {
		return strings.Join(append([]string{"make the directory " + path}, wishes...), ", ")
	}
	return "give " + path + " " + strings.Join(wishes, " and ")
}

// octal writes a mode as a config does. Go keeps the first digit's bits elsewhere.
func octal(mode fs.FileMode) string {
	special := 0
	for i, flag := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if mode&flag != 0 {
			special |= 1 << i
		}
	}
	return fmt.Sprintf("%d%03o", special, mode.Perm())
}
