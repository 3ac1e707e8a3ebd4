package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Prune removes what earlier configs made and this one does not name.
func (e *Engine) Prune(ctx context.Context) ([]Change, error) {
	var changes []Change
	var failures []error
	// Sections are listed as a boot needs them, so users go before what they use.
	for _, section := range slices.Backward(e.graph.sections) {
		if section.Prune == nil {
			continue
		}
		task := e.Task(section.Name)
		task.update = e.showPruning
		prune := func(ctx context.Context, task *Task) error {
			return section.Prune(ctx, task, e.graph.entryNames(section.Name))
		}
		if err := task.Call(ctx, prune); err != nil {
			failures = append(failures, fmt.Errorf("prune %s: %s", section.Name, e.env.Redactor.Redact(err.Error())))
		}
		changes = append(changes, task.changes...)
	}
	return changes, errors.Join(failures...)
}

// showPruning stands in for the report of a step, which is no longer in the config to have one.
func (e *Engine) showPruning(change func(*StepReport)) {
	e.change(func() {
		step := StepReport{Waiting: e.report.Pruning}
		change(&step)
		e.report.Pruning = step.Waiting
	})
}
