package disks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/blockdev"
	"bootagent/internal/host/filesystem"
)

func (d *disk) convergeSwap(ctx context.Context) error {
	active, err := filesystem.ActiveSwap()
	if err != nil || slices.ContainsFunc(active, d.device.Is) {
		return err
	}
	if d.device.ReadOnly {
		return fmt.Errorf("%s is attached read-only; attach it for writing", d.device.Path)
	}
	if err := checkUnmounted(d.device); err != nil {
		return err
	}
	if _, err := d.ensureFilesystem(ctx); err != nil {
		return err
	}
	return d.task.Change("swap to "+d.device.Path, func() error { return filesystem.SwapOn(ctx, d.device.Path) })
}

func (s *Step) releaseSwap(ctx context.Context, task *bootstrap.Task) error {
	path := string(s.spec.SwapFile)
	isOurs := sameFileAs(path)
	if path == "" {
		device, err := s.find(ctx)
		if _, isAbsent := errors.AsType[*blockdev.AbsentError](err); isAbsent {
			return nil
		} else if err != nil {
			return err
		}
		path, isOurs = device.Path, device.Is
	}
	active, err := filesystem.ActiveSwap()
	if err != nil || !slices.ContainsFunc(active, isOurs) {
		return err
	}
	return task.Change("stop swapping to "+path, func() error { return filesystem.SwapOff(ctx, path) })
}

func sameFileAs(path string) func(string) bool {
	info, err := os.Stat(path)
	return func(other string) bool {
		otherInfo, otherErr := os.Stat(other)
		return err == nil && otherErr == nil && os.SameFile(info, otherInfo)
	}
}
