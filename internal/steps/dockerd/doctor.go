package dockerd

import (
	"context"
	"fmt"
	"os/exec"

	"bootagent/internal/doctor"
)

// Checks asks the daemon, if the config needs one, and otherwise systemd why there is none.
func (s *step) Checks(c *doctor.Checks) {
	if !s.isNeeded {
		return
	}
	c.Systemd()
	c.Add("Docker", "install Docker if it is missing; journalctl -u docker says why it does not run", func(ctx context.Context) (string, error) {
		info, err := s.Docker.Info(ctx)
		if err == nil {
			return fmt.Sprintf("version %s, with its data in %s", info.ServerVersion, info.DockerRootDir), nil
		}
		switch unit, unknown := s.Systemd.Status(ctx, dockerUnit); {
		case unknown != nil:
		case !unit.Exists():
			return "", fmt.Errorf("there is no %s: %w", dockerUnit, exec.ErrNotFound)
		case unit.Active == "inactive" && unit.Load == "loaded":
			return "installed and stopped; apply starts it", nil
		}
		return "", err
	})
}
