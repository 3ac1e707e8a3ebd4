// Package filesystem makes, checks, mounts and grows file systems and swap with the operating
// system's own tools. It never passes a flag that forces one of them.
package filesystem

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"

	"bootagent/internal/host/proc"
	"bootagent/internal/lazyregexp"
	"bootagent/internal/retry"
)

// Type is a file system, as blkid and mount name it.
type Type string

// The types that the agent manages.
const (
	Ext4  Type = "ext4"
	XFS   Type = "xfs"
	Btrfs Type = "btrfs"
	Swap  Type = "swap"
	Tmpfs Type = "tmpfs"
)

// Volume is a file system on a device, or one that is about to be.
type Volume struct {
	Type   Type
	Device string
	// Lock is passed to the tools, so that one which outlives a killed agent keeps the next one out.
	Lock *os.File
}

// MakeTool is the program that makes this type.
func (t Type) MakeTool() string {
	if t == Swap {
		return "mkswap"
	}
	return "mkfs." + string(t)
}

// Package has this type's tools, under the same name with apt and dnf.
func (t Type) Package() string {
	return map[Type]string{Ext4: "e2fsprogs", XFS: "xfsprogs", Btrfs: "btrfs-progs", Swap: "util-linux"}[t]
}

// Make writes a new file system over whatever the device holds: mkfs.ext4 has no guard of its own.
func (v Volume) Make(ctx context.Context, uuid string, options []string) error {
	if err := v.Type.CheckMakeOptions(options); err != nil {
		return fmt.Errorf("mkfs options: %w", err)
	}
	identity := []string{"-U", uuid}
	if v.Type == XFS {
		identity = []string{"-m", "uuid=" + uuid}
	}
	// A format that is cut short may need a person, so only the deadline ends it, and not the agent's stop.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(context.WithoutCancel(ctx), deadline)
		defer cancel()
	}
	_, err := v.run(ctx, slices.Concat([]string{v.Type.MakeTool()}, identity, options, []string{v.Device})...)
	return err
}

// Check makes the repairs that are safe without a person, and reports whether there were any.
// The device must not be mounted. XFS and btrfs recover when they are mounted: their checkers
// take a log that was not replayed for damage.
func (v Volume) Check(ctx context.Context) (repaired bool, err error) {
	const fixed, errorsRemain = 1 | 2, 4
	if v.Type != Ext4 {
		return false, nil
	}
	_, err = v.run(ctx, "e2fsck", "-p", v.Device)
	exit, exited := errors.AsType[*proc.ExitError](err)
	switch {
	case !exited || exit.ExitCode < 0:
		return false, err
	case exit.ExitCode&^fixed == 0:
		return true, nil
	case exit.ExitCode&errorsRemain != 0:
		return false, fmt.Errorf("%s has damage that is not safe to repair unattended, so it was not mounted; %s (%w)", v.Device, v.repairAdvice(), err)
	}
	return false, fmt.Errorf("%s could not be checked, so it was not mounted: %w", v.Device, err)
}

func (v Volume) repairAdvice() string {
	command := map[Type]string{Ext4: "e2fsck -f", XFS: "xfs_repair", Btrfs: "btrfs check"}[v.Type]
	return fmt.Sprintf("take a snapshot, then run: %s %s", command, v.Device)
}

func (v Volume) run(ctx context.Context, args ...string) (proc.Result, error) {
	command := proc.Command{Args: args}
	if v.Lock != nil {
		command.Files = []*os.File{v.Lock}
	}
	result, err := command.Run(ctx)
	if err != nil && busy().MatchString(result.Stdout+result.Stderr) {
		err = retry.Transient(err)
	}
	return result, err
}

// busy is how the tools say that they could not claim the device, which udev's helpers do for a moment.
var busy = lazyregexp.New(`resource busy|mount point busy| is (apparently )?in use`)

// NewUUID returns a random UUID for Make.
func NewUUID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}
