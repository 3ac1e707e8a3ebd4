package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// merge moves a staged tree into a Dir that exists. It plans every move first, so that a clash
// with what is there changes nothing.
type merge struct {
	Tree
	root               *os.Root
	staged             string
	manifest, previous Manifest

	moves []string
	// kept are the directories that exist on both sides, and whether a link leads to each.
	kept map[string]bool
}

func (m *merge) run() error {
	if err := m.plan(); err != nil {
		return err
	}
	for _, name := range m.moves {
		// A directory cannot be renamed over the file or link that the last archive had there.
		if was, supplied := m.previous[name]; supplied && !was.Mode.IsDir() && m.manifest[name].Mode.IsDir() {
			if err := m.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		if err := m.root.Rename(path.Join(m.staged, name), name); err != nil {
			return err
		}
	}
	for name := range m.kept {
		if !m.manifest[name].Found {
			if err := m.chown(m.root, name); err != nil {
				return err
			}
		}
		if err := syncWith(m.root, name, (*os.File).Sync); err != nil {
			return err
		}
	}
	return nil
}

func (m *merge) plan() error {
	m.kept = map[string]bool{}
	m.keep(".", false)
	for _, name := range slices.Sorted(maps.Keys(m.manifest)) { // A parent sorts before what it holds.
		if name == "." {
			continue
		}
		if err := m.planFor(name); err != nil {
			return fmt.Errorf("%s %w; move it away, or leave it out with exclude", filepath.Join(m.Dir, name), err)
		}
	}
	return nil
}

func (m *merge) planFor(name string) error {
	item := m.manifest[name]
	if strings.HasPrefix(item.Link, "..") && m.isBehindLink(name) {
		return errors.New("is a link that climbs out of a directory which is itself a link, so it could lead anywhere")
	}
	if _, isKept := m.kept[path.Dir(name)]; !isKept {
		return nil // It moves with its parent.
	}
	there, err := m.root.Lstat(name)
	was, supplied := m.previous[name]
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return fmt.Errorf("cannot be examined: %w", err)
	case there.IsDir() && !item.Mode.IsDir():
		return errors.New("is a directory, and the archive has a file or link there")
	case there.IsDir(), item.Mode.IsDir() && (!supplied || was.Mode.IsDir()):
		return m.planToKeep(name, there)
	}
	m.moves = append(m.moves, name)
	return nil
}

// planToKeep uses a directory that exists, or a link to one inside Dir, as /usr/local/man is.
func (m *merge) planToKeep(name string, there fs.FileInfo) error {
	dir, err := m.root.Stat(name)
	if err != nil || !dir.IsDir() {
		return fmt.Errorf("is a file or a link that leads out of %s, and the archive has a directory there", m.Dir)
	}
	if top, err := m.root.Stat("."); err == nil && top.Sys().(*syscall.Stat_t).Dev != dir.Sys().(*syscall.Stat_t).Dev {
		return fmt.Errorf("is on another file system than %s", m.Dir)
	}
	m.keep(name, !there.IsDir())
	return nil
}

func (m *merge) keep(name string, isLink bool) {
	was, supplied := m.previous[name]
	item := m.manifest[name]
	item.Found = !supplied || was.Found || isLink
	m.manifest[name], m.kept[name] = item, isLink
}

func (m *merge) isBehindLink(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if m.kept[name] {
			return true
		}
	}
	return false
}
