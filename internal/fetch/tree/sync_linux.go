package tree

import (
	"os"

	"golang.org/x/sys/unix"
)

func syncFileSystem(file *os.File) error {
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}
