package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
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
	unitPath := systemd.UnitPath(systemd.AgentUnit)
	var unit, dropIn []byte
	if _, statErr := os.Stat(packagedUnitPath); statErr != nil {
		unit, err = Unit(command, stateDir)
	} else if !slices.Equal(command, packagedCommand()) {
		dropIn, err = override(command, stateDir)
	}
	if _, statErr := os.Lstat(unitPath); err == nil && unit == nil && statErr == nil {
		err = manager.Disable(ctx, systemd.AgentUnit) // Its links lead to the file that is about to go.
	}
	if err != nil {
		return false, err
	}
	newDropIn, dropInErr := placeOrRemove(log, dropInPath(), dropIn)
	newUnit, unitErr := placeOrRemove(log, unitPath, unit)
	if err := errors.Join(dropInErr, unitErr); err != nil {
		return false, err
	}
	// systemd also knows of a write that a crash cut off from its reload.
	isStale, err := manager.NeedsReload(ctx, systemd.AgentUnit)
	if changed = newUnit || newDropIn || isStale; changed && err == nil {
		err = manager.DaemonReload(ctx)
	}
	return changed, err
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
