package files

import (
	"context"
	"path"
	"sync"

	"golang.org/x/sync/semaphore"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/mounts"
)

// Each write blocks a thread while it syncs, so a thousand files must not all go at once.
const concurrentWrites = 16

// Section returns the files section.
func Section() bootstrap.Section {
	shared := &shared{writers: semaphore.NewWeighted(concurrentWrites)}
	return bootstrap.Define(bootstrap.Section{
		Name:            "files",
		Doc:             "Files, links and directories. Each is written beside its target and renamed into place.",
		CalledElsewhere: []string{"write_files"},
	}, func(_ string, spec Spec) bootstrap.Step { return &step{Spec: spec, shared: shared} })
}

type shared struct {
	writers *semaphore.Weighted
	// lines keeps apart the entries that each add a line to one file.
	lines sync.Mutex
}

type step struct {
	Spec
	*shared
}

func (*step) Baking() bootstrap.Baking { return bootstrap.BakedIfNeeded }

func (s *step) Links(links *bootstrap.Links) {
	links.NeedsOwner(s.Owner)
	switch {
	case s.Link != "":
		links.Writes(s.Path)
		links.Fills(s.Path) // It may stand for a directory.
		links.Reads(s.linkTarget())
	case s.Children != nil:
		links.MakesDirectory(s.Path)
		links.Owns(bootstrap.Name("the set of files in " + s.Path))
		for _, child := range s.Children {
			links.NeedsOwner(child.Owner)
		}
	case s.Directory:
		links.MakesDirectory(s.Path)
	case !s.Line.IsEmpty():
		links.Fills(s.Path)
		links.Follows(bootstrap.Packages) // The file is often a package's.
	default:
		links.Writes(s.Path)
	}
}

func (s *step) linkTarget() config.Path {
	if path.IsAbs(s.Link) {
		return config.Path(s.Link)
	}
	return config.Path(path.Join(path.Dir(string(s.Path)), s.Link))
}

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) error {
	if err := s.writers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.writers.Release(1)
	switch {
	case s.Link != "":
		return s.convergeLink(task)
	case s.Children != nil:
		return s.convergeSet(task)
	case s.Directory:
		return s.convergeDirectory(task)
	case !s.Line.IsEmpty():
		return s.convergeLine(task)
	}
	return s.convergeFile(task)
}

func (s *step) convergeFile(task *bootstrap.Task) error {
	attributes, err := s.attributes(defaultMode(s.text()))
	if err != nil {
		return err
	}
	if attributes.Mode&0o111 != 0 {
		if err := mounts.CheckExecutable(string(s.Path)); err != nil {
			return err
		}
	}
	if err := task.MarkFile(string(s.Path), s.text().IsSecret()); err != nil {
		return err
	}
	task.SetFingerprint(s.text().Reveal(), attributes.Mode.String(), string(s.Owner))
	_, err = task.WriteFile(string(s.Path), s.text(), attributes)
	return err
}
