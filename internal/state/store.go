// Package state keeps the little that the agent must remember: one versioned JSON file per record.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
)

// Version is the format of every record. Raise it only together with a migration in Load.
const Version = 1

// Store is a directory of records, each named by a kind and a name and readable only by the agent.
type Store struct {
	dir string
}

type envelope struct {
	Version int `json:"version"`
	// Data is the caller's record itself, since each copy of a large archive's record is megabytes.
	Data any `json:"data"`
}

// present notes that a key is there, and skips its value.
type present bool

func (p *present) UnmarshalJSON([]byte) error {
	*p = true
	return nil
}

// Open returns the store in dir. Nothing is created before the first Save.
func Open(dir string) *Store { return &Store{dir: dir} }

// Dir is the store's directory.
func (s *Store) Dir() string { return s.dir }

// Load reads a record, and reports whether there was one.
func (s *Store) Load(kind, name string, record any) (bool, error) {
	path := s.path(kind, name)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("read state: %w", err)
	}
	var stored struct {
		Version int     `json:"version"`
		HasData present `json:"data"`
	}
	err = json.Unmarshal(content, &stored)
	if stored.Version > Version {
		return false, fmt.Errorf("%s has format %d, and this bootagent reads up to %d; use the release that wrote it, or a later one",
			path, stored.Version, Version)
	}
	// The decoder's own message may quote a credential.
	if err != nil || !stored.HasData || json.Unmarshal(content, &envelope{Data: record}) != nil {
		return false, fmt.Errorf("%s is damaged; restore it, or remove it to go on without it", path)
	}
	return true, nil
}

// Save writes a record so that it survives a power cut.
func (s *Store) Save(kind, name string, record any) error {
	path := s.path(kind, name)
	if err := atomicfile.MkdirAll(s.dir); err != nil {
		return fmt.Errorf("make the state directory: %w", err)
	}
	if err := os.Mkdir(filepath.Dir(path), 0o700); err == nil {
		if err := atomicfile.SyncDir(s.dir); err != nil {
			return err
		}
	}
	pending, err := atomicfile.Create(path)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer pending.Discard()
	// Marshal would hold two more copies of the record.
	if err := json.NewEncoder(pending).Encode(envelope{Version: Version, Data: record}); err != nil {
		return mounts.Explain(path, err)
	}
	return pending.Commit(atomicfile.Attributes{Mode: 0o600})
}

// Delete removes a record, if there is one.
func (s *Store) Delete(kind, name string) error {
	path := s.path(kind, name)
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("remove state: %w", err)
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}

// Names lists the records of a kind.
func (s *Store) Names(kind string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, kind))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list state: %w", err)
	}
	var names []string
	for _, entry := range entries {
		escaped, isRecord := strings.CutSuffix(entry.Name(), ".json")
		if name, err := url.PathUnescape(escaped); isRecord && err == nil {
			names = append(names, name)
		}
	}
	return names, nil
}

func (s *Store) path(kind, name string) string {
	return filepath.Join(s.dir, kind, url.PathEscape(name)+".json")
}
