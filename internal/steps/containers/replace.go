package containers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/docker/docker/api/types/mount"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
	"bootagent/internal/lazyregexp"
)

// settle leaves one container for the entry, current and under its name. It is nil only in a dry run.
//
// The new container is made under a passing name before the old one is touched. So a definition that
// Docker refuses costs nothing, and after a crash at any point some container still holds the volumes.
func (s *step) settle(ctx context.Context, task *bootstrap.Task, found survey) (*docker.Container, error) {
	if err := s.makeSources(task, cmp.Or(s.User, found.image.Config.User)); err != nil {
		return nil, err
	}
	current := found.current
	if current != nil && len(found.outdated) == 0 && current.Name == "/"+s.name() {
		return current, nil
	}
	summary := fmt.Sprintf("create container %s from %s", s.name(), s.Image)
	if len(found.outdated) > 0 && found.outdated[0].Image != found.image.ID {
		summary = fmt.Sprintf("replace container %s, because its image is now %s", s.name(), s.Image)
	} else if len(found.outdated) > 0 {
		summary = fmt.Sprintf("replace container %s, because its settings changed", s.name())
	}
	err := task.Change(summary, func() (err error) {
		if current == nil {
			if current, err = s.create(ctx, task, found); err != nil {
				return fmt.Errorf("create container %s: %w", s.name(), err)
			}
		}
		for _, old := range found.outdated {
			if err := s.retire(ctx, task, old, s.entry); err != nil {
				return err
			}
		}
		if current.Name == "/"+s.name() {
			return nil
		}
		return s.Docker.Rename(ctx, current.ID, s.name())
	})
	return current, err
}

func (s *step) create(ctx context.Context, task *bootstrap.Task, found survey) (*docker.Container, error) {
	d := found.definition
	maps.Copy(d.Config.Labels, map[string]string{ownerLabel: owner(task), entryLabel: s.entry, fingerprintLabel: found.fingerprint})
	// Docker refuses a definition whose sources are missing.
	gate := s.gate(task, found.fingerprint)
	if err := gate.open(); err != nil {
		return nil, err
	}
	d.Host.Mounts = append(inheritVolumes(task, found), gate.mounts()...)

	name := s.name()
	if len(found.outdated) > 0 {
		name += "-" + found.fingerprint[:12]
	}
	warnings, err := s.Docker.Create(ctx, name, d)
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		task.Log.Warn("Docker says: " + warning)
	}
	return s.inspect(ctx, name)
}

var anonymousVolume = lazyregexp.New(`^[0-9a-f]{64}$`)

// inheritVolumes returns the definition's mounts, with the old containers' anonymous volumes wherever
// the new one would get an empty one.
func inheritVolumes(task *bootstrap.Task, found survey) []mount.Mount {
	all := slices.Clone(found.definition.Host.Mounts)
	at := func(target string) int {
		return slices.IndexFunc(all, func(m mount.Mount) bool { return m.Target == target })
	}
	isDeclared := func(target string) bool {
		_, inMemory := found.definition.Host.Tmpfs[target]
		declared := slices.Collect(maps.Keys(found.image.Config.Volumes))
		return !inMemory && slices.ContainsFunc(declared, func(volume string) bool { return path.Join("/", volume) == target })
	}
	for _, old := range found.outdated {
		for _, held := range old.Mounts {
			if held.Type != mount.TypeVolume || !anonymousVolume().MatchString(held.Name) {
				continue
			}
			target := path.Join("/", held.Destination)
			switch i := at(target); {
			case i >= 0 && all[i].Source == "":
				all[i].Source = held.Name
			case i < 0 && isDeclared(target):
				all = append(all, mount.Mount{Type: mount.TypeVolume, Source: held.Name, Target: target})
			case i < 0 || all[i].Source != held.Name:
				task.Log.Warn(fmt.Sprintf("the data that was at %s is no longer mounted; it stays in volume %s", target, held.Name))
			}
		}
	}
	return all
}
