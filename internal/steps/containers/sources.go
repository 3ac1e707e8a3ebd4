package containers

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/mount"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/docker"
	"bootagent/internal/host/mounts"
)

// makeSources makes the missing directories of bind mounts, as Compose does, now that their disks are there.
func (s *step) makeSources(task *bootstrap.Task, user string) error {
	for _, m := range s.mounts() {
		if m.Type != mount.TypeBind {
			continue
		}
		_, err := os.Stat(m.Source)
		isManaged := slices.ContainsFunc(task.Inputs, func(input bootstrap.Input) bool { return mounts.Within(input.Path, m.Source) })
		switch {
		case !errors.Is(err, fs.ErrNotExist), task.DryRun && isManaged:
		case isForData(m):
			if err := task.Change("make directory "+m.Source, func() error { return makeDirectory(m.Source, user) }); err != nil {
				return mounts.Explain(m.Source, err)
			}
		case task.DryRun:
			task.Log.Warn(m.Source + " does not exist yet, and must before the container starts")
		default:
			return fmt.Errorf("cannot mount %s, which does not exist; correct the path, or make it with a files entry", m.Source)
		}
	}
	return nil
}

// isForData tells a place to write from a file or socket that is missing, where a directory would be in the way.
func isForData(m mount.Mount) bool {
	isKernels := slices.ContainsFunc([]string{"/dev", "/proc", "/sys"}, func(dir string) bool { return mounts.Within(m.Source, dir) })
	name := strings.TrimPrefix(filepath.Base(m.Source), ".")
	extension := strings.TrimRight(filepath.Ext(name), "0123456789")
	return !m.ReadOnly && !isKernels && slices.Contains([]string{"", ".", ".d"}, extension)
}

// makeDirectory gives the directory to the container's user if that is a number: names are the image's own.
func makeDirectory(dir, user string) error {
	name, group, _ := strings.Cut(user, ":")
	uid, _ := strconv.Atoi(name)
	gid, _ := strconv.Atoi(group)
	parent, temp := filepath.Dir(dir), atomicfile.TempPath(dir)
	if err := atomicfile.MkdirAll(parent); err != nil {
		return err
	}
	// Two containers may share the directory, so it does not matter which of them wins.
	err := cmp.Or(os.MkdirAll(temp, 0o755), os.Chmod(temp, 0o755), os.Chown(temp, cmp.Or(uid, -1), cmp.Or(gid, -1)), os.Rename(temp, dir))
	if _, missing := os.Stat(dir); missing != nil {
		return cmp.Or(err, missing)
	}
	_ = os.Remove(temp)
	return atomicfile.SyncDir(parent)
}

// seesOldInode reports whether the container's mount of path, or of something in it, still shows
// what was there before a rename. That is always so for a single file.
func (s *step) seesOldInode(running *docker.Container, path string) bool {
	return slices.ContainsFunc(s.mounts(), func(m mount.Mount) bool {
		if m.Type != mount.TypeBind || !mounts.Within(m.Source, path) {
			return false
		}
		outside, err := os.Stat(m.Source)
		if err != nil || !outside.IsDir() {
			return true
		}
		inside, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", running.State.Pid, m.Target))
		return err != nil || !os.SameFile(inside, outside)
	})
}
