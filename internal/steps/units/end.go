package units

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/systemd"
	"bootagent/internal/managed"
	"bootagent/internal/service"
)

var _ bootstrap.Stopper = (*step)(nil)

// Stop goes by the records, since the entry may name another unit by now. A unit that someone else
// owns keeps running, unless it uses a managed disk.
func (s *step) Stop(ctx context.Context, task *bootstrap.Task) error {
	recorded, err := managed.Recorded(task)
	for _, unit := range slices.Sorted(maps.Keys(recorded)) {
		if recorded[unit] == task.ID {
			err = errors.Join(err, managed.StopWorkload(ctx, s.systemd, task, unit))
		}
	}
	return err
}

// entryBesides returns the entry that a step's id names, if it is of this section and not in keep.
func entryBesides(id string, keep []string) (entry string, found bool) {
	entry, isOurs := strings.CutPrefix(id, sectionName+".")
	return entry, isOurs && !slices.Contains(keep, entry)
}

func leftovers(client *systemd.Client, task *bootstrap.Task, keep []string) (map[string]bootstrap.Step, error) {
	recorded, err := managed.Recorded(task)
	steps := map[string]bootstrap.Step{}
	for _, id := range recorded {
		if entry, found := entryBesides(id, keep); found {
			steps[entry] = &step{systemd: client}
		}
	}
	return steps, err
}

func prune(ctx context.Context, client *systemd.Client, task *bootstrap.Task, keep []string) error {
	return removeIf(ctx, client, task, func(_, id string) bool {
		_, found := entryBesides(id, keep)
		return found
	})
}

func removeIf(ctx context.Context, client *systemd.Client, task *bootstrap.Task, isUnwanted func(unit, id string) bool) error {
	recorded, err := managed.Recorded(task)
	for _, unit := range slices.Sorted(maps.Keys(recorded)) {
		if id := recorded[unit]; err == nil && isUnwanted(unit, id) {
			if err = managed.Remove(ctx, client, task, unit); err == nil && !task.DryRun {
				err = service.Forget(task, id)
			}
		}
	}
	return err
}
