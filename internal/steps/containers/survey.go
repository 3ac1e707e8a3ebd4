package containers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	imagespec "github.com/moby/docker-image-spec/specs-go/v1"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
	"bootagent/internal/retry"
)

const (
	labelPrefix = "bootagent."
	// ownerLabel holds the state directory, so that two agents on one machine leave each other alone.
	ownerLabel       = labelPrefix + "owner"
	entryLabel       = labelPrefix + "entry"
	fingerprintLabel = labelPrefix + "fingerprint"
)

// survey is what is wanted, and what is there.
type survey struct {
	image       *docker.Image
	definition  docker.Definition
	fingerprint string
	// current, if not nil, was made from this definition. The outdated go oldest first.
	current  *docker.Container
	outdated []*docker.Container
}

func (s *step) survey(ctx context.Context, task *bootstrap.Task) (found survey, err error) {
	if err := s.awaitEngine(ctx, task); err != nil {
		return found, err
	}
	own, err := s.ownContainers(ctx, task)
	if err != nil {
		return found, err
	}
	if found.image, err = s.localImage(ctx, task); err != nil {
		return found, err
	}
	found.image.Config = cmp.Or(found.image.Config, &imagespec.DockerOCIImageConfig{})
	if found.definition, err = s.define(found.image.Config); err != nil {
		return found, err
	}
	s.defineTrust(&found.definition, task)
	attachments, err := s.attachments(ctx, task)
	if err != nil {
		return found, err
	}
	identity := []string{s.entry, s.name(), found.image.ID, gatesOf(task, s.entry)}
	found.fingerprint = task.Hasher.Sum(slices.Concat(identity, attachments, describe(found.definition))...)
	for _, c := range own {
		isUsable := c.State.Status != container.StateDead && c.State.Status != container.StateRemoving
		if found.current == nil && isUsable && c.Config.Labels[fingerprintLabel] == found.fingerprint {
			found.current = c
		} else {
			found.outdated = append(found.outdated, c)
		}
	}
	return found, nil
}

func owner(task *bootstrap.Task) string {
	dir, _ := filepath.Abs(task.State.Dir())
	return dir
}

func (m Machine) containersOf(ctx context.Context, task *bootstrap.Task, entry string) ([]*docker.Container, error) {
	own, err := m.Docker.Labelled(ctx, ownerLabel+"="+owner(task), entryLabel+"="+entry)
	slices.SortFunc(own, func(a, b *docker.Container) int { return strings.Compare(a.Created, b.Created) })
	return own, err
}

// ownContainers returns the entry's containers, with the one that a renamed entry left under its name.
func (s *step) ownContainers(ctx context.Context, task *bootstrap.Task) ([]*docker.Container, error) {
	own, err := s.containersOf(ctx, task, s.entry)
	if err != nil {
		return nil, err
	}
	holder, err := s.Docker.Container(ctx, s.name())
	if err != nil || holder == nil {
		return own, err
	}
	switch entry := holder.Config.Labels[entryLabel]; {
	case holder.Config.Labels[ownerLabel] != owner(task):
		return nil, fmt.Errorf("the name %s is taken by a container of %s that this agent did not make; remove or rename that one, or set container_name",
			s.name(), holder.Config.Image)
	case entry == s.entry:
		return own, nil
	case slices.Contains(task.Siblings(), entry):
		return nil, retry.Transient(fmt.Errorf("the name %s is still held by the container of %s.%s; if that entry is skipped, remove its container", s.name(), sectionName, entry))
	}
	return append([]*docker.Container{holder}, own...), nil
}

// attachments returns the ids of the networks and containers that it joins. Docker binds a container
// to those ids, so it cannot start once one of them was made anew.
func (s *step) attachments(ctx context.Context, task *bootstrap.Task) (ids []string, err error) {
	for _, name := range texts(s.Networks) {
		id, err := s.Docker.NetworkID(ctx, name)
		if err == nil && id == "" {
			err = task.Change("create network "+name, func() (err error) {
				id, err = s.Docker.EnsureNetwork(ctx, name, map[string]string{ownerLabel: owner(task)})
				return err
			})
		}
		if err != nil {
			return nil, fmt.Errorf("network %s: %w", name, err)
		}
		ids = append(ids, id)
	}
	for _, name := range s.sharesWith() {
		other, err := s.Docker.Container(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case other != nil:
			ids = append(ids, other.ID)
			// Its namespaces are new after each start.
			setInput(task, "container "+name, other.State.StartedAt)
		case !task.DryRun:
			return nil, retry.Transient(errors.New("there is no container " + name + " to share a namespace with"))
		}
	}
	return ids, nil
}
