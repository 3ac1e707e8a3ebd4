package containers

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"syscall"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
	"bootagent/internal/retry"
	"bootagent/internal/service"
)

// launchKind is a record in the run directory, which tells a container that finished in this boot
// from one that finished in an earlier one. It is written before the start, so that a crash just
// after it does not run a job twice.
const launchKind = "container-launches"

type launch struct {
	ID string `json:"id"`
	// EarlierStart is what Docker gave as the container's start time until then.
	EarlierStart string `json:"earlier_start"`
}

// run has the container running, or finished, with its present inputs.
func (s *step) run(ctx context.Context, task *bootstrap.Task, c *docker.Container) error {
	gate := s.gate(task, c.Config.Labels[fingerprintLabel])
	if len(gate.environment) > 0 {
		setInput(task, "its secret environment", string(gate.environment))
	}
	if !task.DryRun {
		if err := errors.Join(gate.open(), gate.closeOthers()); err != nil {
			return err
		}
	}
	if c.State.Running {
		return s.React(ctx, task, s.Prober, s.controls(ctx, task, c))
	}
	if finished, err := s.hasFinished(task, c); finished || err != nil {
		return err
	}
	return task.Change("start container "+s.name(), func() error { return s.start(ctx, task, c) })
}

// setInput adds an input that is no file, and that only a restart brings into the container.
func setInput(task *bootstrap.Task, name, content string) {
	task.Inputs = slices.DeleteFunc(task.Inputs, func(input bootstrap.Input) bool { return input.Path == name })
	task.Inputs = append(task.Inputs, bootstrap.Input{Path: name, Fingerprint: task.Hasher.Sum(content)})
}

func (s *step) controls(ctx context.Context, task *bootstrap.Task, c *docker.Container) service.Controls {
	return service.Controls{
		Restart: func() error {
			if err := s.stop(ctx, task, c); err != nil {
				return err
			}
			return s.start(ctx, task, c)
		},
		Signal: func(signal syscall.Signal) error { return s.Docker.Signal(ctx, c.ID, strconv.Itoa(int(signal))) },
		MustRestart: func(input string) bool {
			return c.State.Restarting || !path.IsAbs(input) || s.seesOldInode(c, input)
		},
	}
}

func (s *step) hasFinished(task *bootstrap.Task, c *docker.Container) (bool, error) {
	if !s.mayFinish() || c.State.ExitCode != 0 {
		return false, nil
	}
	var last launch
	if _, err := task.Run.Load(launchKind, s.entry, &last); err != nil || last.ID != c.ID || last.EarlierStart == c.State.StartedAt {
		return false, err
	}
	changed, err := service.ChangedInputs(task)
	return len(changed) == 0 || s.OnChange.IsNone(), err
}

func (s *step) start(ctx context.Context, task *bootstrap.Task, c *docker.Container) error {
	for _, name := range texts(s.Networks) {
		if c.NetworkSettings == nil || c.NetworkSettings.Networks[name] == nil {
			if err := s.Docker.Connect(ctx, c.ID, name, s.entry); err != nil {
				return fmt.Errorf("join network %s: %w", name, err)
			}
		}
	}
	if err := task.Run.Save(launchKind, s.entry, launch{ID: c.ID, EarlierStart: c.State.StartedAt}); err != nil {
		return err
	}
	// It is stopped, so whoever starts it now, it reads the present inputs.
	if err := service.SawInputs(task); err != nil {
		return err
	}
	if err := s.Docker.Start(ctx, c.ID); err != nil {
		return fmt.Errorf("start container %s: %w", s.name(), err)
	}
	return nil
}

func (s *step) inspect(ctx context.Context, nameOrID string) (*docker.Container, error) {
	c, err := s.Docker.Container(ctx, nameOrID)
	if err == nil && c == nil {
		err = retry.Transient(fmt.Errorf("container %s %w: it was removed", s.name(), errStopped))
	}
	return c, err
}
