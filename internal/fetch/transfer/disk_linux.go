package transfer

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// reserve finds a full disk before the transfer, and keeps pieces from fragmenting the file.
func reserve(file *os.File, size int64) error {
	err := unix.Fallocate(int(file.Fd()), 0, 0, size)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return &fs.PathError{Op: "make room for", Path: file.Name(), Err: err}
	}
	return nil // Not every file system can, and none has to.
}

// startWriteback begins to write the whole pages between two offsets, and returns where they end.
// A part of a page would be written twice. Errors surface in the final sync.
func startWriteback(file *os.File, from, to int64) int64 {
	to -= to % int64(os.Getpagesize())
	_ = unix.SyncFileRange(int(file.Fd()), from, to-from, unix.SYNC_FILE_RANGE_WRITE)
	return to
}
