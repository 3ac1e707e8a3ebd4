package filesystem

import (
	"os"

	"golang.org/x/sys/unix"
)

func syncFilesystem(file *os.File) error { return unix.Syncfs(int(file.Fd())) }

// AllocateSwap gives an empty file real blocks that never move, as the kernel demands of swap.
func AllocateSwap(file *os.File, size int64) error {
	const noCopyOnWrite = 0x00800000
	fd := int(file.Fd())
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite)) // Only btrfs has, and needs, this flag.
	}
	return os.NewSyscallError("fallocate", unix.Fallocate(fd, 0, 0, size))
}
