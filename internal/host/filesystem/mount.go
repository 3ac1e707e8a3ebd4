package filesystem

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"bootagent/internal/host/blockdev"
	"bootagent/internal/retry"
)

// Mount mounts the volume on an existing directory.
func (v Volume) Mount(ctx context.Context, dir string, options []string) error {
	err := v.mount(ctx, dir, options)
	// Asked only after a failure, since a clone and its source may be mounted at the same moment.
	if err != nil && v.Type == XFS && v.hasMountedTwin(ctx) {
		err = v.mount(ctx, dir, slices.Concat(options, []string{"nouuid"}))
	}
	if err != nil && v.Type != Tmpfs && ctx.Err() == nil && !retry.IsTransient(err) {
		return fmt.Errorf("%w; check mount_options, and if the kernel's log shows damage, %s", err, v.repairAdvice())
	}
	return err
}

func (v Volume) mount(ctx context.Context, dir string, options []string) error {
	_, err := v.run(ctx, "mount", "-t", string(v.Type), "-o", strings.Join(options, ","), "--source", v.Device, "--target", dir)
	return err
}

func (v Volume) hasMountedTwin(ctx context.Context) bool {
	own, err := blockdev.Probe(ctx, v.Device)
	mounted, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter(string(XFS)))
	return err == nil && own.UUID != "" && slices.ContainsFunc(mounted, func(mount *mountinfo.Info) bool {
		other, err := blockdev.Probe(ctx, mount.Source)
		return err == nil && other.UUID == own.UUID
	})
}

// NoReplay is the mount option, if any, that lets a read-only device mount with a journal that is not clean.
func (t Type) NoReplay() []string {
	return map[Type][]string{Ext4: {"noload"}, XFS: {"norecovery"}}[t]
}

// Unmount writes everything out, then unmounts. It never detaches a mount that is in use.
func Unmount(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	if err := errors.Join(syncFilesystem(file), file.Close()); err != nil {
		return fmt.Errorf("sync %s: %w", dir, err)
	}
	if err := syscall.Unmount(dir, 0); errors.Is(err, syscall.EBUSY) {
		return retry.Transient(fmt.Errorf("%s is synced but still in use, so it stays mounted; stop what uses it", dir))
	} else if err != nil {
		return fmt.Errorf("unmount %s: %w", dir, err)
	}
	return nil
}
