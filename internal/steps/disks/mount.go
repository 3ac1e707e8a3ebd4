package disks

import (
	"context"
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"

	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/filesystem"
	"bootagent/internal/host/mounts"
)

func (d *disk) convergeMount(ctx context.Context) error {
	if d.device.ReadOnly && !d.spec.ReadOnly {
		return fmt.Errorf("%s is attached read-only; set read_only: true, or attach it for writing", d.device.Path)
	}
	dir, mount, err := d.mountPoint()
	if err != nil {
		return err
	}
	if mount != nil {
		err = d.adopt(mount)
	} else {
		err = d.prepareAndMount(ctx, dir)
	}
	if err != nil {
		return err
	}
	isThere := mount != nil || !d.task.DryRun
	// Growth comes first: a full disk has no room for a directory.
	if isThere && d.spec.Grow && !d.spec.ReadOnly {
		if err := d.grow(ctx, dir); err != nil {
			return fmt.Errorf("%s is mounted but could not be grown; set grow: false to go on without that: %w", dir, err)
		}
	}
	d.monitor(d.task)
	return d.handOver(d.task, dir, isThere)
}

// adopt accepts what is on the mount point already, if it is this disk as the config wants it.
func (d *disk) adopt(mount *mountinfo.Info) error {
	dir, isReadOnly := mount.Mountpoint, mounts.HasOption(mount, "ro")
	switch {
	case !isMountOf(mount, d.device):
		return fmt.Errorf("%s already has %s mounted on it, not %s; unmount that, or choose another mount point", dir, mount.Source, d.device.Path)
	case mount.FSType != string(d.spec.Filesystem):
		return fmt.Errorf("%s is mounted on %s as %s, not %s; correct the filesystem key", d.device.Path, dir, mount.FSType, d.spec.Filesystem)
	case mount.Root != "/" && d.spec.Filesystem != filesystem.Btrfs: // There it is a subvolume.
		return fmt.Errorf("%s shows only the directory %s of %s; unmount it, or choose another mount point", dir, mount.Root, d.device.Path)
	case isReadOnly && !d.spec.ReadOnly:
		return fmt.Errorf("%s is mounted read-only, which the kernel also does after an error; read its log, then unmount the disk or reboot", dir)
	case !isReadOnly && d.spec.ReadOnly:
		return fmt.Errorf("%s is mounted for writing; unmount it or reboot for read_only to take effect", dir)
	}
	return d.dropIntent()
}

func (d *disk) prepareAndMount(ctx context.Context, dir string) error {
	if err := checkUnmounted(d.device); err != nil {
		return err
	}
	if err := d.checkMountPoint(d.task, dir); err != nil {
		return err
	}
	made, err := d.ensureFilesystem(ctx)
	if err != nil {
		return err
	}
	options := []string{"rw"}
	if d.spec.ReadOnly {
		options = []string{"ro"}
	}
	if d.device.ReadOnly {
		options = append(options, d.spec.Filesystem.NoReplay()...)
	}
	return d.task.Change(fmt.Sprintf("mount %s on %s", d.device.Path, dir), func() error {
		if !made && !d.spec.ReadOnly {
			if err := d.check(ctx); err != nil {
				return err
			}
		}
		return mountOn(ctx, d.volume, dir, slices.Concat(options, d.spec.MountOptions))
	})
}

func (d *disk) check(ctx context.Context) error {
	repaired, err := d.volume.Check(ctx)
	if repaired {
		d.task.Log.Warn("e2fsck repaired " + d.device.Path)
	}
	return err
}

func mountOn(ctx context.Context, volume filesystem.Volume, dir string, options []string) error {
	if err := atomicfile.MkdirAll(dir); err != nil {
		return err
	}
	return volume.Mount(ctx, dir, options)
}
