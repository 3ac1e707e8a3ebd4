package containers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
)

// entryKind is a record for each entry that has, or may have, a container.
const entryKind = "containers"

type entryRecord struct {
	// Retired are the images of its removed containers.
	Retired []retiredImage `json:"retired,omitempty"`
}

type retiredImage struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// enrol makes the entry's record, by which a later config finds what to prune.
func enrol(task *bootstrap.Task, entry string) error {
	if found, err := task.State.Load(entryKind, entry, &entryRecord{}); found || err != nil || task.DryRun {
		return err
	}
	return task.State.Save(entryKind, entry, entryRecord{})
}

// retire removes a container, and leaves its image for the entry to clear away.
func (m Machine) retire(ctx context.Context, task *bootstrap.Task, c *docker.Container, entry string) error {
	var record entryRecord
	image := retiredImage{ID: c.Image, Name: c.Config.Image}
	_, err := task.State.Load(entryKind, entry, &record)
	if err == nil && !slices.Contains(record.Retired, image) {
		record.Retired = append(record.Retired, image)
		err = task.State.Save(entryKind, entry, record)
	}
	if err != nil {
		return err
	}
	return m.remove(ctx, task, c)
}

// removeRetiredImages runs once the successor works, so that going back needs no pull until then.
// It only tidies up, so it fails no step.
func (m Machine) removeRetiredImages(ctx context.Context, task *bootstrap.Task, entry string) {
	var record entryRecord
	if _, err := task.State.Load(entryKind, entry, &record); err != nil || len(record.Retired) == 0 || task.DryRun {
		return
	}
	record.Retired = slices.DeleteFunc(record.Retired, func(image retiredImage) bool {
		err := m.removeImage(ctx, task, image)
		if err != nil {
			task.Log.Warn(fmt.Sprintf("could not remove the old image %s: %v", image.Name, err))
		}
		return err == nil
	})
	if err := task.State.Save(entryKind, entry, record); err != nil {
		task.Log.Warn(err.Error())
	}
}

// removeImage leaves an image that is in use, that has another name, or that no registry could give back.
func (m Machine) removeImage(ctx context.Context, task *bootstrap.Task, retired retiredImage) error {
	image, err := m.Docker.Image(ctx, retired.ID)
	if err != nil || image == nil || len(image.RepoDigests) == 0 ||
		slices.ContainsFunc(image.RepoTags, func(tag string) bool { return tag != imageName(retired.Name).tag() }) {
		return err
	}
	if used, err := m.Docker.IsImageUsed(ctx, retired.ID); used || err != nil {
		return err
	}
	err = task.Change("remove the old image of "+retired.Name, func() error { return m.Docker.RemoveImage(ctx, retired.ID) })
	if errors.Is(err, docker.ErrImageInUse) {
		return nil
	}
	return err
}
