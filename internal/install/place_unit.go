package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/systemd"
)

const packagedUnitPath = "/usr/lib/systemd/system/" + systemd.AgentUnit

func dropInPath() string { return systemd.DropInPath(systemd.AgentUnit, "10-install") }

func checkUnitIsOurs() error {
	path := systemd.UnitPath(systemd.AgentUnit)
	if target, _ := os.Readlink(path); target == os.DevNull {
		return fmt.Errorf("%s is masked; to use it, run systemctl unmask %[1]s", systemd.AgentUnit)
	}
	current, err := atomicfile.Read(path)
	if err == nil && current.Info != nil && !systemd.IsOurs(current.Content) {
		return fmt.Errorf("%s exists, and bootagent did not write it; remove it, and keep your own settings with systemctl edit bootagent", path)
	}
	return err
}

// placeUnit never shadows the package's unit, which an upgrade must be able to change. Where there is
// one, a drop-in holds what differs from it.
func placeUnit(ctx context.Context, log *slog.Logger, manager *systemd.Client, command []string, stateDir string) (changed bool, err error) {
	ownPath := systemd.UnitPath(systemd.AgentUnit)
	unitPath, written := packagedUnitPath, []string{}
	var unit, dropIn []byte
	if _, statErr := os.Stat(packagedUnitPath); statErr != nil {
		unitPath, written = ownPath, []string{ownPath}
		unit, err = Unit(command, stateDir)
	} else if !slices.Equal(command, packagedCommand()) {
		written = []string{dropInPath()}
		dropIn, err = override(command, stateDir)
	}
	if err != nil {
		return false, err
	}
	newDropIn, dropInErr := placeOrRemove(log, dropInPath(), dropIn)
	newUnit, unitErr := placeOrRemove(log, ownPath, unit)
	if err := errors.Join(dropInErr, unitErr, enable(unitPath)); err != nil {
		return false, err
	}
	// systemd reads a unit that it has not seen without a reload, and knows of a write that a crash cut off from one.
	isStale, err := manager.NeedsReload(ctx, systemd.AgentUnit, written...)
	if isStale {
		err = manager.DaemonReload(ctx)
	}
	return newUnit || newDropIn || isStale, err
}

// enable makes the link that systemctl enable would. Asking systemd for it takes a daemon-reload,
// which the whole boot would wait for.
func enable(unitPath string) error {
	link := filepath.Join(systemd.UnitPath(wantedBy)+".wants", systemd.AgentUnit)
	if _, err := os.Stat(link); err == nil {
		return nil
	}
	if err := atomicfile.Symlink(unitPath, link); err != nil { // It replaces a link to a unit file that is gone.
		return fmt.Errorf("enable %s: %w", systemd.AgentUnit, err)
	}
	return nil
}

func placeOrRemove(log *slog.Logger, path string, content []byte) (changed bool, _ error) {
	if content != nil {
		return place(log, path, content, 0o644)
	}
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	log.Info("remove " + path)
	return true, nil
}
