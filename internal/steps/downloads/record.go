package downloads

import (
	"fmt"
	"os"

	"bootagent/internal/fetch/digest"
	"bootagent/internal/fetch/tree"
	"bootagent/internal/host/atomicfile"
)

// record is what a step last put in place. It spares the next run the network and the reading,
// and is never trusted further than the files on the disk bear it out.
type record struct {
	// Source is the job's source at that time. It is a keyed hash, since a URL may hold a secret.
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

// layout describes what is made of the downloaded bytes.
func (s *Spec) layout() string {
	if e := s.Extract; e != nil {
		return fmt.Sprintf("%d %q %q %o %q", e.Strip, e.Members, e.Exclude, s.Mode.Or(0), s.Owner)
	}
	return fmt.Sprint(s.Decompress)
}

func (j *job) load() error {
	j.source = j.task.Hasher.Sum(append(sourceOf(j.request, j.spec.Checksums), j.spec.layout())...)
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
