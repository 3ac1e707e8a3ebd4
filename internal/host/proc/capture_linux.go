package proc

import (
	"os"

	"golang.org/x/sys/unix"
)

// newCapture returns a nameless file for a program's output. With a pipe, the program would die of
// SIGPIPE if the agent were killed, and mkfs or fsck must be left to finish.
func newCapture() (*os.File, error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "output"), nil
}
