package disks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/blockdev"
	"bootagent/internal/host/mounts"
)

// mountPoint returns the mount point with its links resolved, and what is mounted on it, if anything.
func (s *Step) mountPoint() (dir string, mount *mountinfo.Info, err error) {
	dir, err = filepath.EvalSymlinks(string(s.spec.Mount))
	if errors.Is(err, fs.ErrNotExist) {
		return string(s.spec.Mount), nil, nil
	} else if err != nil {
		return "", nil, fmt.Errorf("look at the mount point %s: %w", s.spec.Mount, err)
	}
	if mount, err = mounts.Holding(dir); err != nil || mount.Mountpoint != dir {
		return dir, nil, err
	}
	return dir, mount, nil
}

func isMountOf(mount *mountinfo.Info, device *blockdev.Device) bool {
	// btrfs gives its mounts a number of their own.
	return fmt.Sprintf("%d:%d", mount.Major, mount.Minor) == device.Number || mount.FSType == "btrfs" && device.Is(mount.Source)
}

func checkUnmounted(device *blockdev.Device) error {
	all, err := mountinfo.GetMounts(nil)
	if err != nil {
		return fmt.Errorf("read the mount table: %w", err)
	}
	for _, mount := range all {
		if isMountOf(mount, device) {
			return fmt.Errorf("%s is already mounted on %s; check that device names the right disk, then unmount it and remove any line for it from /etc/fstab",
				device.Path, mount.Mountpoint)
		}
	}
	return nil
}

// checkMountPoint runs before the disk is touched, so that a mount that cannot work formats nothing.
func (s *Step) checkMountPoint(task *bootstrap.Task, dir string) error {
	if isSandboxedUnit() {
		return errors.New("the agent's unit has a mount namespace of its own, so no other service would see this mount; " +
			"remove PrivateTmp=, PrivateMounts=, ProtectSystem= and the like from the unit")
	}
	for _, own := range []string{task.State.Dir(), task.Run.Dir()} {
		if mounts.Within(own, dir) || mounts.Within(own, string(s.spec.Mount)) {
			return fmt.Errorf("a mount on %s would hide the agent's own %s; choose another mount point, or move that directory", dir, own)
		}
	}
	// Empty directories hide nothing. Docker leaves them for its bind mounts.
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case path == dir && !entry.IsDir():
			return fmt.Errorf("the mount point %s is not a directory; move it away, or choose another", dir)
		case s.spec.IfNotEmpty == "hide":
			return fs.SkipAll
		case !entry.IsDir():
			return fmt.Errorf("the mount point %s is not empty, and the mount would hide %s; move what is there, or set if_not_empty: hide", dir, path)
		}
		return nil
	})
}

// isSandboxedUnit reports whether systemd started the agent in a namespace from which mounts do not get out.
func isSandboxedUnit() bool {
	own, ownErr := os.Readlink("/proc/self/ns/mnt")
	hosts, hostsErr := os.Readlink("/proc/1/ns/mnt")
	return os.Getppid() == 1 && ownErr == nil && hostsErr == nil && own != hosts
}

// monitor takes the VM out of service if the disk is unmounted, or turns read-only after an error.
func (s *Step) monitor(task *bootstrap.Task) {
	task.Monitor(bootstrap.Probe{Check: func(context.Context) error {
		dir, mount, err := s.mountPoint()
		switch {
		case err != nil:
			return err
		case mount == nil:
			return fmt.Errorf("%s is no longer mounted", dir)
		case mounts.HasOption(mount, "ro") && !s.spec.ReadOnly:
			return fmt.Errorf("%s has become read-only", dir)
		}
		return nil
	}})
}
