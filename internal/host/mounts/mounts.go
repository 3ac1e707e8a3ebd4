// Package mounts answers which file system a path is on, and what that one allows.
package mounts

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

// Holding returns the mount on which path is, or would be once created.
func Holding(path string) (*mountinfo.Info, error) {
	path = existingAncestor(path)
	all, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	var holding *mountinfo.Info
	for _, mount := range all {
		// Of two on one mount point, the later hides the earlier.
		if Within(path, mount.Mountpoint) && (holding == nil || len(mount.Mountpoint) >= len(holding.Mountpoint)) {
			holding = mount
		}
	}
	if holding == nil {
		return nil, fmt.Errorf("no mount holds %s", path)
	}
	return holding, nil
}

// Within reports whether path is dir or lies beneath it, by whole components. Both must be clean.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// HasOption reports whether the mount has an option such as "noexec" or "ro".
func HasOption(mount *mountinfo.Info, option string) bool {
	return slices.Contains(strings.Split(mount.Options+","+mount.VFSOptions, ","), option)
}

// CheckExecutable fails if a program at path could not run because of its mount.
func CheckExecutable(path string) error {
	if mount, err := Holding(path); err == nil && HasOption(mount, "noexec") {
		return fmt.Errorf("%s could not run, because %s is mounted noexec; choose a path on another mount", path, mount.Mountpoint)
	}
	return nil
}

// Explain adds the mount and the way out to an error from a full or read-only file system.
func Explain(path string, err error) error {
	var advice string
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		advice = "is full; free some space or choose a path on another mount"
	case errors.Is(err, syscall.EROFS):
		advice = "is read-only (ro); choose a path on a writable mount"
	default:
		return err
	}
	mount, lookupErr := Holding(path)
	if lookupErr != nil {
		return err
	}
	return fmt.Errorf("%w: the mount %s %s", err, mount.Mountpoint, advice)
}

func existingAncestor(path string) string {
	for {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved
		}
		if filepath.Dir(path) == path {
			return path
		}
		path = filepath.Dir(path)
	}
}
