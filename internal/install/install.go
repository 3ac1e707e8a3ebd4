// Package install puts the agent's binary and unit in place.
package install

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
	"bootagent/internal/host/systemd"
)

const (
	usualPath   = "/usr/local/bin/bootagent"
	packagePath = "/usr/bin/bootagent"
	// Container-Optimized OS has a read-only root, and few places that are both lasting and executable.
	readOnlyRootPath = "/var/lib/google/bootagent/bootagent"
)

// Options say how the service is to run.
type Options struct {
	// Flags follow "bootagent run".
	Flags    []string
	StateDir string
}

// Install makes the running binary a service, and queues its start. It must not wait for the start:
// inside cloud-init, that could wait for cloud-init itself.
func Install(ctx context.Context, log *slog.Logger, manager *systemd.Client, options Options) error {
	if _, err := manager.Version(ctx); err != nil {
		return err
	}
	binary, newBinary, err := placeBinary(log)
	if err != nil {
		return err
	}
	unit, err := Unit(append([]string{binary, "run"}, options.Flags...), options.StateDir)
	if err != nil {
		return err
	}
	unitPath := systemd.UnitPath(systemd.AgentUnit)
	newUnit, err := place(log, unitPath, unit, 0o644)
	if err != nil {
		return err
	}
	if err := manager.Enable(ctx, systemd.AgentUnit); err != nil {
		return err
	}
	if err := manager.ReloadIfNeeded(ctx, systemd.AgentUnit, unitPath); err != nil {
		return err
	}
	queue := manager.QueueStart
	if newBinary || newUnit {
		queue = manager.QueueRestart
	}
	if err := queue(ctx, systemd.AgentUnit); err != nil {
		return err
	}
	log.Info("queued " + systemd.AgentUnit + "; follow it with bootagent status --wait")
	return nil
}

func placeBinary(log *slog.Logger) (path string, changed bool, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", false, fmt.Errorf("find this program: %w", err)
	}
	if slices.Contains([]string{usualPath, packagePath, readOnlyRootPath}, self) {
		return self, false, nil
	}
	path = usualPath
	if mount, err := mounts.Holding(filepath.Dir(path)); err == nil && (mounts.HasOption(mount, "ro") || mounts.HasOption(mount, "noexec")) {
		path = readOnlyRootPath
	}
	if err := mounts.CheckExecutable(path); err != nil {
		return "", false, err
	}
	content, err := os.ReadFile(self)
	if err != nil {
		return "", false, err
	}
	changed, err = place(log, path, content, 0o755)
	return path, changed, err
}

func place(log *slog.Logger, path string, content []byte, mode os.FileMode) (changed bool, err error) {
	attributes := atomicfile.Attributes{Mode: mode}
	if current, err := atomicfile.Read(path); err != nil || current.Is(content, attributes) {
		return false, err
	}
	log.Info("write " + path)
	return true, atomicfile.Write(path, content, attributes)
}
