package lifecycle

import (
	"encoding/json"
	"slices"
	"sync"

	"bootagent/internal/state"
)

// store is the run directory, with memory to fall back on: a full /run must not keep a VM from draining.
type store struct {
	disk    *state.Store
	mu      sync.Mutex
	unsaved map[recordID][]byte
}

type recordID struct{ kind, name string }

// save reports an error if only this process will know the record.
func (s *store) save(kind, name string, record any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.disk.Save(kind, name, record)
	if delete(s.unsaved, recordID{kind, name}); err != nil {
		s.unsaved[recordID{kind, name}], _ = json.Marshal(record) // Records are plain data.
	}
	return err
}

// load takes a damaged record for a missing one.
func (s *store) load(kind, name string, record any) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if content, found := s.unsaved[recordID{kind, name}]; found {
		return json.Unmarshal(content, record) == nil
	}
	found, _ = s.disk.Load(kind, name, record)
	return found
}

func (s *store) delete(kind, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unsaved, recordID{kind, name})
	return s.disk.Delete(kind, name)
}

func (s *store) names(kind string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	names, _ := s.disk.Names(kind)
	for id := range s.unsaved {
		if id.kind == kind {
			names = append(names, id.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
