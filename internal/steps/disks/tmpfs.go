package disks

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/filesystem"
)

func (s *Step) convergeTmpfs(ctx context.Context, task *bootstrap.Task) error {
	dir, mount, err := s.mountPoint()
	if err != nil {
		return err
	}
	if mount != nil && mount.FSType != string(filesystem.Tmpfs) {
		return fmt.Errorf("%s already has %s mounted on it, not a tmpfs; unmount that, or choose another mount point", dir, mount.Source)
	}
	if mount == nil {
		if err := s.checkMountPoint(task, dir); err != nil {
			return err
		}
		options := slices.Concat([]string{"rw", "nosuid", "nodev"}, s.spec.MountOptions)
		if s.spec.Size > 0 {
			options = append(options, "size="+strconv.FormatInt(int64(s.spec.Size), 10))
		}
		volume := filesystem.Volume{Type: filesystem.Tmpfs, Device: string(tmpfs)}
		if err := task.Change("mount a tmpfs on "+dir, func() error { return mountOn(ctx, volume, dir, options) }); err != nil {
			return err
		}
	}
	s.monitor(task)
	return s.handOver(task, dir, mount != nil || !task.DryRun)
}
