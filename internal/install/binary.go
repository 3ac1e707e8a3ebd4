package install

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"bootagent/internal/host/mounts"
)

const (
	usualPath   = "/usr/local/bin/bootagent"
	packagePath = "/usr/bin/bootagent"
	// Container-Optimized OS has a read-only root, and few places that are both lasting and executable.
	readOnlyRootPath = "/var/lib/google/bootagent/bootagent"
)

// placeBinary returns where the running program lies for good, and copies it there if need be.
func placeBinary(log *slog.Logger) (path string, _ error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find this program: %w", err)
	}
	if slices.Contains([]string{usualPath, packagePath, readOnlyRootPath}, self) {
		return self, nil
	}
	path = usualPath
	if mount, err := mounts.Holding(filepath.Dir(path)); err == nil && (mounts.HasOption(mount, "ro") || mounts.HasOption(mount, "noexec")) {
		path = readOnlyRootPath
	}
	if err := mounts.CheckExecutable(path); err != nil {
		return "", err
	}
	content, err := os.ReadFile(self)
	if err != nil {
		return "", err
	}
	_, err = place(log, path, content, 0o755)
	return path, err
}

// runsAnother reports whether a process was started from a binary that has since been replaced.
func runsAnother(pid int, binary string) bool {
	running, runningErr := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	installed, installedErr := os.Stat(binary)
	return runningErr == nil && installedErr == nil && !os.SameFile(running, installed)
}
