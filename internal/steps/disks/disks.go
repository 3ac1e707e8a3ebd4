// Package disks is the step that finds a disk, formats it if it is blank, and mounts it or swaps to it.
package disks

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/blockdev"
	"bootagent/internal/host/filesystem"
	"bootagent/internal/host/mounts"
)

// Section defines the disks section.
func Section(devices blockdev.Finder, ebs EBS) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name:            "disks",
		Doc:             "Disks to find, format if they are blank, and mount; also swap and tmpfs.",
		CalledElsewhere: []string{"mounts", "fs_setup", "disk_setup"},
		ImageRecords:    []string{formattedVolumes}, // They only ever stand in the way of a format.
	}, func(name string, spec Spec) bootstrap.Step {
		return &Step{name: name, spec: spec, devices: devices, ebs: ebs}
	})
}

// Step is one disk, swap area or tmpfs.
type Step struct {
	name    string
	spec    Spec
	devices blockdev.Finder
	ebs     EBS
}

// Links declares the mount point, and what the owners and tools may come from.
func (s *Step) Links(links *bootstrap.Links) {
	links.Mounts(s.spec.Mount)
	links.Writes(s.spec.SwapFile)
	links.NeedsOwner(s.spec.Owner)
	for _, name := range s.spec.directoryNames() {
		links.NeedsOwner(s.spec.Directories[name].Owner)
	}
	links.Follows(bootstrap.Package(s.spec.Filesystem.Package())) // Many images lack the tools for XFS and btrfs.
	if mightHoldPackageFiles(s.spec.Mount) {
		links.Provides(bootstrap.SystemDisks)
	}
	if strings.HasPrefix(string(s.spec.Device), "ebs:") {
		links.UsesNetwork() // It may have to ask EC2.
	}
}

// mightHoldPackageFiles reports whether a package, or the service that it starts, may write below a mount point.
func mightHoldPackageFiles(mount config.Path) bool {
	start, _, pending := strings.Cut(string(mount), config.Unrendered)
	return slices.ContainsFunc([]string{"/etc", "/home", "/opt", "/srv", "/tmp", "/usr", "/var"}, func(dir string) bool {
		return mounts.Within(start, dir) || pending && strings.HasPrefix(dir, start)
	})
}

// Converge brings the disk into use.
func (s *Step) Converge(ctx context.Context, task *bootstrap.Task) error {
	switch {
	case s.spec.SwapFile != "":
		return s.convergeSwapFile(ctx, task)
	case s.spec.Device == tmpfs:
		return s.convergeTmpfs(ctx, task)
	}
	device, err := s.awaitDevice(ctx, task)
	if err != nil {
		return err
	}
	lock, err := awaitLock(ctx, task, device)
	if err != nil {
		return err
	}
	defer func() {
		if lock != nil && lock.Close() == nil && task.Changed() {
			device.Announce()
		}
	}()
	disk := &disk{Step: s, task: task, device: device, volume: filesystem.Volume{Type: s.spec.Filesystem, Device: device.Path, Lock: lock}}
	if s.spec.Filesystem == filesystem.Swap {
		return disk.convergeSwap(ctx)
	}
	return disk.convergeMount(ctx)
}

// disk is a Step in one attempt, with its device found and locked.
type disk struct {
	*Step
	task   *bootstrap.Task
	device *blockdev.Device
	volume filesystem.Volume
}

// Release syncs and unmounts the disk, or stops swapping to it. It leaves alone whatever else is
// on the mount point. While the disk is in use, the error is transient and the disk stays mounted.
func (s *Step) Release(ctx context.Context, task *bootstrap.Task) error {
	if s.spec.Mount == "" {
		return s.releaseSwap(ctx, task)
	}
	dir, mount, err := s.mountPoint()
	if err != nil || mount == nil {
		return err
	}
	isOurs := mount.FSType == string(filesystem.Tmpfs)
	if s.spec.Device != tmpfs {
		device, err := s.find(ctx)
		if err != nil {
			return err
		}
		isOurs = isMountOf(mount, device)
	}
	if !isOurs {
		return fmt.Errorf("%s holds %s and not %s, so it was left mounted", dir, mount.Source, s.spec.Device)
	}
	return task.Change("unmount "+dir, func() error { return filesystem.Unmount(dir) })
}
