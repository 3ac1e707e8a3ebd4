//go:build !linux

package tree

import (
	"os"
	"syscall"
)

func syncFileSystem(*os.File) error { return syscall.Sync() }
