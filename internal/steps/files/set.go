package files

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/secrets"
)

// A set is laid out as Kubernetes lays out a volume: each child is a link through dataLink into one
// of two slots. One rename of dataLink changes all children, and the directory itself stays, so a
// container that mounts it sees the change.
const (
	dataLink = "..data"
	slotA    = "..data-a"
	slotB    = "..data-b"
)

type child struct {
	name       string
	text       secrets.Value
	attributes atomicfile.Attributes
}

type set struct {
	dir      string
	children []child
}

func (s *step) convergeSet(task *bootstrap.Task) error {
	files := set{dir: string(s.Path)}
	var fingerprint []string
	for _, name := range slices.Sorted(maps.Keys(s.Children)) {
		file := s.Children[name]
		file.Owner = cmp.Or(file.Owner, s.Owner)
		attributes, err := file.attributes(defaultMode(file.text()))
		if err != nil {
			return err
		}
		files.children = append(files.children, child{string(name), file.text(), attributes})
		fingerprint = append(fingerprint, string(name), file.text().Reveal(), attributes.Mode.String(), string(file.Owner))
	}
	task.SetFingerprint(fingerprint...)

	if err := s.convergeDirectory(task); err != nil {
		return err
	}
	isSecret := slices.ContainsFunc(files.children, func(c child) bool { return c.text.IsSecret() })
	if err := errors.Join(task.MarkTree(files.path(slotA), isSecret), task.MarkTree(files.path(slotB), isSecret)); err != nil {
		return err
	}
	diff, current, err := files.compare(task)
	if err != nil {
		return err
	}
	if !current {
		if err := task.ChangeWithDiff("write the files in "+files.dir, diff, files.swap); err != nil {
			return err
		}
	}
	if task.DryRun {
		return nil
	}
	return files.tidy()
}

func (s set) path(names ...string) string { return filepath.Join(s.dir, filepath.Join(names...)) }

func (s set) spareSlot() string {
	if linksTo(s.path(dataLink), slotA) {
		return slotB
	}
	return slotA
}

func (s set) compare(task *bootstrap.Task) (diff string, current bool, err error) {
	stored, _ := os.ReadDir(s.path(dataLink)) // None, if the set is new.
	current = len(stored) == len(s.children)
	for _, c := range s.children {
		if _, err := atomicfile.Read(s.path(c.name)); err != nil {
			return "", false, err
		}
		file, err := atomicfile.Read(s.path(dataLink, c.name))
		if err != nil {
			return "", false, err
		}
		if !file.Is([]byte(c.text.Reveal()), c.attributes) || !linksTo(s.path(c.name), dataLink+"/"+c.name) {
			current = false
			diff += task.Diff(s.path(c.name), file, c.text)
		}
	}
	return diff, current, nil
}

func (s set) swap() error {
	slot := s.spareSlot()
	if err := os.RemoveAll(s.path(slot)); err != nil {
		return err
	}
	for _, c := range s.children {
		if err := atomicfile.Write(s.path(slot, c.name), []byte(c.text.Reveal()), c.attributes); err != nil {
			return errors.Join(err, os.RemoveAll(s.path(slot)))
		}
	}
	if err := atomicfile.Symlink(slot, s.path(dataLink)); err != nil {
		return err
	}
	for _, c := range s.children {
		if target := dataLink + "/" + c.name; !linksTo(s.path(c.name), target) {
			if err := atomicfile.Symlink(target, s.path(c.name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// tidy removes the old slot, and our links to children that have left the set.
func (s set) tidy() error {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		target, _ := os.Readlink(s.path(entry.Name()))
		isChild := slices.ContainsFunc(s.children, func(c child) bool { return c.name == entry.Name() })
		if strings.HasPrefix(target, dataLink+"/") && !isChild {
			err = errors.Join(err, os.Remove(s.path(entry.Name())))
		}
	}
	return errors.Join(err, os.RemoveAll(s.path(s.spareSlot())))
}
