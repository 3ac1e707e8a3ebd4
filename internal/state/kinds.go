package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bootagent/internal/host/atomicfile"
	"bootagent/internal/lazyregexp"
)

// Kinds lists the kinds that have a directory. The store may share its own with other programs, so a
// directory counts only if it is closed to others and holds a record.
func (s *Store) Kinds() (kinds []string, _ error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list state: %w", err)
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || !info.IsDir() || info.Mode().Perm()&0o077 != 0 {
			continue
		}
		dir := filepath.Join(s.dir, entry.Name())
		files, err := os.ReadDir(dir)
		if err != nil {
			return nil, fmt.Errorf("list state: %w", err)
		}
		if slices.ContainsFunc(files, func(file fs.DirEntry) bool { return isRecord(dir, file) }) {
			kinds = append(kinds, entry.Name())
		}
	}
	return kinds, nil
}

// DeleteKind removes every record of a kind, with what a crash left of one, and no other file.
func (s *Store) DeleteKind(kind string) error {
	dir := filepath.Join(s.dir, kind)
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if isRecord(dir, file) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name())))
		}
	}
	if err != nil {
		return fmt.Errorf("remove state: %w", err)
	}
	if os.Remove(dir) != nil {
		return atomicfile.SyncDir(dir)
	}
	return atomicfile.SyncDir(s.dir)
}

// isRecord goes by how Save starts a file, so that it knows a damaged record too.
func isRecord(dir string, file fs.DirEntry) bool {
	if !file.Type().IsRegular() {
		return false
	}
	if name := file.Name(); !strings.HasSuffix(name, ".json") {
		inner, _, _ := strings.Cut(strings.TrimPrefix(name, "."), ".json")
		return name == atomicfile.TempPath(inner+".json")
	}
	content, _ := os.ReadFile(filepath.Join(dir, file.Name()))
	return recordStart().Match(content)
}

var recordStart = lazyregexp.New(`^\{"version":\d+,"data":`)
