package tree

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"bootagent/internal/fetch/archive"
	"bootagent/internal/fetch/content"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/host/atomicfile"
)

func (s *stage) addFile(name string, mode fs.FileMode, entry archive.Entry) error {
	mode = cmp.Or(s.Mode, mode)
	file, err := s.root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := digest.SHA256.New()
	if _, err := io.CopyBuffer(io.MultiWriter(file, hash), entry.Body, s.buffer); err != nil {
		return err
	}
	if mode&0o111 != 0 {
		head := content.HeadOf(file)
		if entry.Bare && head.IsHTML() {
			return content.ErrHTMLProgram
		}
		s.programs.Add(filepath.Join(s.Dir, name), head)
	}
	attributes := atomicfile.Attributes{Mode: mode, Owner: s.Owner}
	// Python and make compare the times of files.
	if err := errors.Join(attributes.Set(file), s.root.Chtimes(name, entry.ModTime, entry.ModTime), file.Close()); err != nil {
		return err
	}
	return s.note(name, Item{Mode: mode, Known: digest.Known{Digest: hash.Digest()}})
}

func (s *stage) addSymlink(name, target string) error {
	target, err := linkTarget(name, target)
	if err != nil {
		return err
	}
	if err := s.root.Symlink(target, name); err != nil {
		return err
	}
	return errors.Join(s.chown(s.root, name), s.note(name, Item{Mode: fs.ModeSymlink, Link: target}))
}

func (s *stage) addHardLink(name, target string) error {
	original, err := s.Selection.rename(target)
	if err != nil {
		return fmt.Errorf("a link to %.200q: %w", target, err)
	}
	item, found := s.manifest[original]
	if !found || item.Mode.IsDir() {
		return fmt.Errorf("it is a hard link to %.200q, which is not a file that was extracted; add that to members", target)
	}
	if original == name { // GNU tar stores a name in this way when it is given it twice.
		return nil
	}
	if err := s.makeRoomFor(name); err != nil {
		return err
	}
	if item.Link != "" { // From its new place it may lead elsewhere, so it is checked again.
		return s.addSymlink(name, item.Link)
	}
	if err := s.root.Link(original, name); err != nil {
		return err
	}
	return s.note(name, item)
}

// flush makes a staged tree durable. Past a few files one sync of the file system is quicker,
// although it also waits for everyone else's writes.
func flush(root *os.Root, manifest Manifest) error {
	const fewFiles = 32
	if len(manifest) > fewFiles {
		return syncWith(root, ".", syncFileSystem)
	}
	for name, item := range manifest {
		if item.Link == "" {
			if err := syncWith(root, name, (*os.File).Sync); err != nil {
				return err
			}
		}
	}
	return nil
}

func syncWith(root *os.Root, name string, sync func(*os.File) error) error {
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(sync(file), file.Close())
}
