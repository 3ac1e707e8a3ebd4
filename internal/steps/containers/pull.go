package containers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
	"bootagent/internal/retry"
)

// With a local image at hand, a registry that is down holds the boot up only this much.
const (
	refreshAttempts = 3
	refreshPatience = 30 * time.Second
)

func (s *imageStep) pull(ctx context.Context, task *bootstrap.Task) (*docker.Image, error) {
	login, err := s.login(ctx, task)
	if err != nil {
		return nil, fmt.Errorf("log in for %s: %w", s.Image, err)
	}
	task.Redactor.Add(login.Password)
	var progress docker.Progress
	defer task.Waiting("the pull of " + string(s.Image))()
	err = s.Docker.Pull(ctx, docker.Pull{
		Image: string(s.Image), Platform: string(s.Platform), Credentials: login.Credentials,
		Report: func(now docker.Progress) {
			progress = now
			task.Progress(now.Downloaded, 0)
		},
	})
	switch {
	case errors.Is(err, docker.ErrDenied):
		return nil, fmt.Errorf("pull %s %s: %w; %s", s.Image, login.how, err, login.advice)
	case err != nil && progress.Layers > 0:
		return nil, fmt.Errorf("pull %s (%s): %w", s.Image, progress, err)
	case err != nil:
		return nil, fmt.Errorf("pull %s: %w", s.Image, err)
	}
	image, err := s.Docker.Image(ctx, string(s.Image))
	if err == nil && image == nil {
		return nil, retry.Transient(fmt.Errorf("%s %w, though Docker reported its pull as done", s.Image, errNoImage))
	}
	if err == nil && !s.Platform.fits(image) {
		return nil, fmt.Errorf("%s is for %s/%s and not for %s; correct platform", s.Image, image.Os, image.Architecture, s.Platform)
	}
	return image, err
}

// refresh pulls a tag that is here already. Only a new image counts as a change.
func (s *imageStep) refresh(ctx context.Context, task *bootstrap.Task, local *docker.Image) error {
	if s.failures == 0 {
		s.firstTry = time.Now()
	}
	// Stop short of the step's timeout, to leave time for falling back.
	limit := task.Timeout * 3 / 4
	bounded, cancel := context.WithDeadline(ctx, s.firstTry.Add(limit))
	defer cancel()
	pulled, err := s.pull(bounded, task)
	if err == nil && pulled.ID != local.ID {
		return task.Change("pull a new "+string(s.Image), func() error { return nil })
	}
	if !retry.IsTransient(err) || ctx.Err() != nil {
		return err
	}
	if s.failures++; s.failures < refreshAttempts && time.Since(s.firstTry) < min(refreshPatience, limit) {
		return err
	}
	s.failures = 0
	task.Log.Warn(fmt.Sprintf("using the local image, which may be out of date: %v", err))
	return nil
}
