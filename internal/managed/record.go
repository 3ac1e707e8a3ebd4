package managed

import (
	"errors"

	"bootagent/internal/bootstrap"
)

const (
	// recordKind names the records in the state directory.
	recordKind = "unit"
	// These two are marks in the run directory: a unit has been converged in this boot, and a
	// one-shot service, which leaves no other trace, has run.
	seenKind, ranKind = "unit-seen", "unit-ran"
)

// record is what the agent did to one unit, so that it can undo that and no more.
type record struct {
	// Step is the id of the step that last converged the unit.
	Step  string   `json:"step"`
	Files []string `json:"files,omitzero"`
	// Own means that the unit's file is the agent's.
	Own    bool `json:"own,omitzero"`
	Masked bool `json:"masked,omitzero"`
	OnDisk bool `json:"on_disk,omitzero"`
	// Running is a keyed hash of the definition that the process was started with.
	Running string `json:"running,omitzero"`
}

// outdated stands in Running from before a file is written until the process has taken it up.
const outdated = "outdated"

func load(task *bootstrap.Task, unit string) (r record, err error) {
	_, err = task.State.Load(recordKind, unit, &r)
	return r, err
}

func (r record) save(task *bootstrap.Task, unit string) error {
	if task.DryRun {
		return nil
	}
	return task.State.Save(recordKind, unit, r)
}

// Recorded returns the units that the agent has touched, and for each the id of the step that did.
// With an error, it still returns those whose records can be read.
func Recorded(task *bootstrap.Task) (map[string]string, error) {
	units, err := task.State.Names(recordKind)
	steps := map[string]string{}
	for _, unit := range units {
		r, loadErr := load(task, unit)
		if err = errors.Join(err, loadErr); loadErr == nil {
			steps[unit] = r.Step
		}
	}
	return steps, err
}
