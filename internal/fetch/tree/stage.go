package tree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"unicode/utf8"

	"bootagent/internal/fetch/archive"
	"bootagent/internal/fetch/content"
)

// stage is a private directory into which the whole archive is unpacked before Dir is touched.
type stage struct {
	Tree
	root      *os.Root
	manifest  Manifest
	nameBytes int
	matched   map[string]bool
	programs  content.Programs
	buffer    []byte
	// example is a name from the archive, to show when none was the one asked for.
	example string
}

func (t Tree) unpack(ctx context.Context, from archive.Archive, root *os.Root) (Manifest, error) {
	s := &stage{
		Tree: t, root: root, manifest: Manifest{".": {Mode: fs.ModeDir | 0o755}},
		matched: map[string]bool{}, buffer: make([]byte, 128<<10),
	}
	err := from.Walk(ctx, func(entry archive.Entry) error {
		if entry.Bare {
			entry.Name, s.Selection.Strip = t.BareName, 0
		}
		if err := s.add(entry); err != nil {
			return fmt.Errorf("entry %.200q: %w", entry.Name, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := s.checkResult(); err != nil {
		return nil, err
	}
	for name, item := range s.manifest {
		if item.Mode.IsDir() {
			if err := errors.Join(t.chown(root, name), root.Chmod(name, item.Mode)); err != nil {
				return nil, err
			}
		}
	}
	return s.manifest, flush(root, s.manifest)
}

func (s *stage) checkResult() error {
	for _, pattern := range s.Selection.Members {
		if !s.matched[pattern] {
			return fmt.Errorf("no entry matches the member %q; members are matched after strip, and the archive has names such as %q", pattern, s.example)
		}
	}
	if len(s.manifest) == 1 {
		return fmt.Errorf("nothing is left to extract; check strip and exclude against names such as %q", s.example)
	}
	if s.RunsHere {
		return s.programs.Check()
	}
	return nil
}

func (s *stage) add(entry archive.Entry) error {
	name, err := s.Selection.rename(entry.Name)
	if s.example == "" || entry.Mode.IsRegular() {
		s.example = entry.Name
	}
	if err != nil || name == "." || !s.Selection.wants(name, s.matched) {
		return err
	}
	if !utf8.ValidString(name + entry.Target) { // The manifest is JSON, which would change it.
		return errors.New("its name is not UTF-8; leave it out with exclude")
	}
	// Nobody but the owner may write, and no setuid bit comes from an archive.
	mode := entry.Mode.Perm() &^ 0o022
	if entry.Mode.IsDir() {
		if err := s.makeDir(name); err != nil {
			return err
		}
		return s.note(name, Item{Mode: fs.ModeDir | mode | 0o700})
	}
	if entry.Mode.IsRegular() && entry.Target != "" {
		return s.addHardLink(name, entry.Target)
	}
	if err := s.makeRoomFor(name); err != nil {
		return err
	}
	switch {
	case entry.Mode.Type() == fs.ModeSymlink:
		return s.addSymlink(name, entry.Target)
	case !entry.Mode.IsRegular():
		return errors.New("it is a device, a pipe or the like, so the archive is refused; leave it out with exclude")
	}
	return s.addFile(name, mode|0o400, entry)
}

// makeRoomFor makes a name's parents, and removes an earlier entry of that name, as tar does.
func (s *stage) makeRoomFor(name string) error {
	earlier, found := s.manifest[name]
	switch {
	case !found:
		return s.makeDir(path.Dir(name))
	case earlier.Mode.IsDir():
		return errors.New("an earlier entry made it a directory, so the archive is refused")
	}
	return s.root.Remove(name)
}

func (s *stage) makeDir(name string) error {
	if earlier, found := s.manifest[name]; found {
		if !earlier.Mode.IsDir() {
			return fmt.Errorf("it would be written through %q, which is a link or a file, so the archive is refused", name)
		}
		return nil
	}
	if err := s.makeDir(path.Dir(name)); err != nil {
		return err
	}
	if err := s.root.Mkdir(name, 0o700); err != nil {
		return err
	}
	return s.note(name, Item{Mode: fs.ModeDir | 0o755})
}

func (s *stage) note(name string, item Item) error {
	s.manifest[name] = item
	if s.nameBytes += len(name) + len(item.Link); s.nameBytes > archive.MaxNameBytes || len(s.manifest) > archive.MaxEntries+1 {
		return archive.ErrTooManyEntries
	}
	return nil
}
