package packages

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
)

// installed is a package on the machine, or in a file.
type installed struct {
	// names and versions are all the spellings by which a config may ask for it. The first are the fullest.
	names, versions []string
	// provides are further names, which have no version.
	provides []string
}

// satisfies takes an empty version for any.
func (p installed) satisfies(name, version string) bool {
	if version == "" {
		return slices.Contains(p.names, name) || slices.Contains(p.provides, name)
	}
	return slices.Contains(p.names, name) && slices.ContainsFunc(p.versions, func(has string) bool {
		matches, _ := path.Match(version, has) // A version's only special character is *.
		return matches
	})
}

// missing asks only the local database.
func (s *step) missing(ctx context.Context, task *bootstrap.Task, m manager) (missing []item, err error) {
	if len(s.Install) == 0 {
		return nil, nil
	}
	present, err := m.list(ctx)
	if err != nil {
		return nil, err
	}
	for _, wanted := range s.Install {
		name, version, _ := strings.Cut(string(wanted), "=")
		if wanted.isFile() {
			if _, err := os.Stat(string(wanted)); errors.Is(err, fs.ErrNotExist) && task.DryRun {
				missing = append(missing, wanted) // An earlier step may be about to make it.
				continue
			} else if err != nil {
				return nil, fmt.Errorf("%w; make the package file with a downloads entry", err)
			}
			inFile, err := m.inspect(ctx, string(wanted))
			if err != nil {
				return nil, fmt.Errorf("%s is no package for this host: %w", wanted, err)
			}
			name, version = inFile.names[0], inFile.versions[0]
		}
		if !slices.ContainsFunc(present, func(p installed) bool { return p.satisfies(name, version) }) {
			missing = append(missing, wanted)
		}
	}
	return missing, nil
}

func (s *step) install(ctx context.Context, task *bootstrap.Task, m manager, missing []item) error {
	if len(missing) == 0 {
		return nil
	}
	return task.Change("install "+join(missing, ", "), func() error {
		// Pins that already hold go along, or a new package's dependencies could move them.
		request := slices.DeleteFunc(slices.Clone(s.Install), func(i item) bool { return !i.isPinned() && !slices.Contains(missing, i) })
		if err := m.install(ctx, request); err != nil {
			return err
		}
		still, err := s.missing(ctx, task, m)
		if len(still) > 0 {
			return fmt.Errorf("the package manager succeeded, yet %s is not installed under that name and version; give them as it lists them", join(still, ", "))
		}
		return err
	})
}

func (i item) isPinned() bool { return i.isFile() || strings.Contains(string(i), "=") }

func join[Text ~string](items []Text, separator string) string {
	var texts []string
	for _, item := range items {
		texts = append(texts, string(item))
	}
	return strings.Join(texts, separator)
}
