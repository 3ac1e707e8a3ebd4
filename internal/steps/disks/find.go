package disks

import (
	"context"
	"errors"
	"fmt"
	"os"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/blockdev"
	"bootagent/internal/retry"
)

func (s *Step) awaitDevice(ctx context.Context, task *bootstrap.Task) (device *blockdev.Device, err error) {
	err = task.Await(ctx, "the disk", func() error {
		device, err = s.find(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	// Two names for one device show only now. The first entry to find it keeps it for this pass.
	holder, err := bootstrap.Shared(ctx, task, "disk "+device.Number, func() (string, error) { return task.ID, nil })
	if err == nil && holder != task.ID {
		err = fmt.Errorf("%s and %s both name %s; keep one entry, and use its directories to share the disk", holder, task.ID, device.Path)
	}
	return device, err
}

// find looks once. A disk that is absent gives a transient error.
func (s *Step) find(ctx context.Context) (*blockdev.Device, error) {
	name := blockdev.Name(s.spec.Device)
	device, err := s.devices.Find(ctx, name, s.spec.Partition)
	absent, isAbsent := errors.AsType[*blockdev.AbsentError](err)
	if !isAbsent {
		return device, err
	}
	if name.VolumeID() != "" && isXen(absent.Present) {
		return s.findOnXen(ctx, name.VolumeID(), absent)
	}
	return nil, retry.Transient(err)
}

func awaitLock(ctx context.Context, task *bootstrap.Task, device *blockdev.Device) (lock *os.File, err error) {
	if task.DryRun {
		return nil, nil // A plan only reads, and must not hold up udev or a converge.
	}
	err = task.Await(ctx, "the lock on the disk", func() error {
		lock, err = device.Lock()
		return err
	})
	return lock, err
}
