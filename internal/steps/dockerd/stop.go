package dockerd

import (
	"context"

	"bootagent/internal/bootstrap"
	"bootagent/internal/managed"
)

// Stop stops the daemon only if it uses a managed disk, which could not be unmounted otherwise.
func (s *step) Stop(ctx context.Context, task *bootstrap.Task) error {
	if len(task.Mounts) == 0 {
		return nil
	}
	// The socket goes first, or the next client would start the daemon again.
	for _, unit := range []string{"docker.socket", dockerUnit, containerdUnit} {
		if err := managed.Stop(ctx, s.Systemd, task, unit); err != nil {
			return err
		}
	}
	return nil
}
