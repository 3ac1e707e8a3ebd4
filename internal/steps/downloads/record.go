package downloads

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"bootagent/internal/fetch/digest"
	"bootagent/internal/fetch/tree"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/secrets"
	"bootagent/internal/state"
)

// record is what a step last put in place. It spares the next run the network and the reading,
// and is never trusted further than the files on the disk bear it out.
type record struct {
	// Source is the job's source at that time. It is a keyed hash if a URL that it covers holds a secret.
	Source string `json:"source"`
	Target string `json:"target"`

	// Archive is the digest of what Tree came from.
	Archive digest.Digest `json:"archive,omitempty"`
	File    digest.Known  `json:"file,omitzero"`
	Tree    tree.Manifest `json:"tree,omitempty"`
}

func (s *Spec) target() string {
	if s.Extract != nil {
		return string(s.Extract.To)
	}
	return string(s.Path)
}

// directory is where the step writes.
func (s *Spec) directory() string {
	if s.Extract != nil {
		return s.target()
	}
	return filepath.Dir(s.target())
}

// layout describes what is made of the downloaded bytes.
func (s *Spec) layout() string {
	if e := s.Extract; e != nil {
		return fmt.Sprintf("%d %q %q %o %q", e.Strip, e.Members, e.Exclude, s.Mode.Or(0), s.Owner)
	}
	return fmt.Sprint(s.Decompress)
}

func (s *Spec) hasSecretURL() bool {
	return slices.ContainsFunc(s.URLs, secrets.Value.IsSecret) || s.Checksums != nil && slices.ContainsFunc(s.Checksums.URLs, secrets.Value.IsSecret)
}

func (j *job) load() error {
	sum := state.PublicSum // So that the record of a baked download holds on every VM.
	if j.request.Digest == "" && j.spec.hasSecretURL() {
		sum = j.task.Hasher.Sum
	}
	j.source = sum(append(sourceOf(j.request, j.spec.Checksums), j.spec.layout())...)
	_, err := j.task.State.Load(sectionName, j.name, &j.record)
	if j.record.Target != j.spec.target() {
		j.record = record{}
	}
	return err
}

func (j *job) save(r record) error {
	if j.task.DryRun {
		return nil
	}
	r.Source, r.Target = j.source, j.spec.target()
	j.record = r
	return j.task.State.Save(sectionName, j.name, r)
}

func (j *job) removeLeftovers() error {
	if j.spec.Extract != nil {
		return j.tree().RemoveLeftovers()
	}
	for _, path := range []string{j.spec.target(), j.packedPath()} {
		_ = os.Remove(atomicfile.TempPath(path)) // Left by a crash, if it is there at all.
	}
	return nil
}
