package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"bootagent/internal/state"
)

// CleanSections has each section take down what it runs. It needs no config: the records say what there is.
func CleanSections(ctx context.Context, sections []Section, env Env) (changes []Change, err error) {
	for _, section := range slices.Backward(sections) {
		if section.Clean == nil {
			continue
		}
		task := (&Engine{env: env}).Task(section.Name)
		if cleanErr := section.Clean(ctx, task); cleanErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", section.Name, cleanErr))
		}
		changes = append(changes, task.changes...)
	}
	return changes, err
}

// CleanRecords removes the files that steps have marked, and then every record that no section has
// declared fit for an image, so that a new kind of record is left out until someone has thought about it.
func CleanRecords(sections []Section, env Env) ([]Change, error) {
	task := (&Engine{env: env}).Task("clean")
	if err := removePrivate(task); err != nil {
		return task.changes, err
	}
	var kept []string
	for _, section := range sections {
		kept = append(kept, section.ImageRecords...)
	}
	// The key goes last: without it, a second try could not tell a secret line from another.
	err := errors.Join(cleanStore(task, env.Run, nil), cleanStore(task, env.State, append(kept, state.KeyKind)), cleanStore(task, env.State, kept))
	return task.changes, err
}

func cleanStore(task *Task, store *state.Store, kept []string) error {
	kinds, err := store.Kinds()
	for _, kind := range kinds {
		if !slices.Contains(kept, kind) {
			err = errors.Join(err, task.Change("remove "+store.Dir()+"/"+kind, func() error { return store.DeleteKind(kind) }))
		}
	}
	return err
}
