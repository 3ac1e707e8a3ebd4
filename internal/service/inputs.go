package service

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bootagent/internal/bootstrap"
	"bootagent/internal/health"
)

// The inputs that a service last saw are kept in the state, and not derived from what changed in
// this run, so that a crash between a file's write and the reaction does not lose the reaction.
const inputsKind = "inputs"

const reloadTimeout = 30 * time.Second

// ChangedInputs lists the watched paths that changed since the service last saw them.
func ChangedInputs(task *bootstrap.Task) ([]string, error) {
	var seen []bootstrap.Input
	if _, err := task.State.Load(inputsKind, task.ID, &seen); err != nil {
		return nil, err
	}
	var changed []string
	for _, input := range task.Inputs {
		if !slices.Contains(seen, input) {
			changed = append(changed, input.Path)
		}
	}
	return slices.Compact(changed), nil
}

// SawInputs records that the service runs with its present inputs. Call it after a start or restart.
func SawInputs(task *bootstrap.Task) error {
	if changed, err := ChangedInputs(task); task.DryRun || (err == nil && len(changed) == 0) {
		return nil
	}
	return task.State.Save(inputsKind, task.ID, task.Inputs)
}

// Forget drops the record of a step that was pruned.
func Forget(task *bootstrap.Task, id string) error { return task.State.Delete(inputsKind, id) }

// Controls are how one kind of service is told about a change.
type Controls struct {
	Restart func() error
	Signal  func(syscall.Signal) error
	// MustRestart, if set, picks out inputs that a reload could not see.
	MustRestart func(path string) bool
}

// React fires on_change for a running service, if any of its inputs changed.
func (s Spec) React(ctx context.Context, task *bootstrap.Task, prober *health.Prober, controls Controls) error {
	changed, err := ChangedInputs(task)
	if err != nil || len(changed) == 0 {
		return err
	}
	because := "because " + strings.Join(changed, ", ") + " changed"
	on := s.OnChange
	switch {
	case on.IsNone():
	case controls.MustRestart != nil && slices.ContainsFunc(changed, controls.MustRestart), on.HTTP == "" && on.signal() == 0:
		err = task.Change("restart, "+because, controls.Restart)
	case on.HTTP == "":
		err = task.Change(fmt.Sprintf("send %s, %s", unix.SignalName(on.signal()), because), func() error { return controls.Signal(on.signal()) })
	default:
		err = task.Change("reload over HTTP, "+because, func() error {
			ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
			defer cancel()
			return prober.Call(ctx, on.Method, on.HTTP, on.Insecure)
		})
		if err != nil {
			err = task.Change(fmt.Sprintf("restart, because the reload failed: %v", err), controls.Restart)
		}
	}
	if err != nil {
		return err
	}
	return SawInputs(task)
}
