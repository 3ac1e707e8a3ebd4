package blockdev

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"bootagent/internal/retry"
)

// Lock takes the advisory lock on the whole disk that udev and other disk tools honour. Closing
// the file releases it, once every child that was given the file has ended too.
func (d *Device) Lock() (*os.File, error) {
	path := d.Path
	if d.Disk != nil && d.Disk.Is(d.Disk.Path) {
		path = d.Disk.Path
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, retry.Transient(fmt.Errorf("%s is locked by another program or step: %w", path, err))
	}
	return file, nil
}

// CheckUnused fails if the device is mounted in any namespace, or otherwise claimed.
func (d *Device) CheckUnused() error {
	file, err := d.openExclusively(os.O_RDONLY)
	if err != nil {
		return err
	}
	return file.Close()
}

// Survey samples the device, which must be unused.
func (d *Device) Survey() (*Survey, error) {
	file, err := d.openExclusively(os.O_RDONLY | uncached)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	return survey(file, size)
}

// ClearHead zeroes the place of the signatures at which mkfs would stop, so that mkfs never needs
// its flag for force. The caller has proven that the device holds no data.
func (d *Device) ClearHead() error {
	file, err := d.openExclusively(os.O_WRONLY)
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, min(d.Size, 1<<20)))
	return errors.Join(err, file.Sync(), file.Close())
}

// Sync makes what was written to the device durable.
func (d *Device) Sync() error {
	file, err := os.Open(d.Path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Announce has udev, if there is one, read the device again: it skips a disk while that is locked.
func (d *Device) Announce() {
	_ = os.WriteFile("/sys/dev/block/"+d.Number+"/uevent", []byte("change"), 0)
}

func (d *Device) openExclusively(flags int) (*os.File, error) {
	if len(d.Holders) > 0 {
		return nil, fmt.Errorf("%s is part of %s, and was left as it is; name that device instead", d.Path, strings.Join(d.Holders, " and "))
	}
	file, err := os.OpenFile(d.Path, flags|os.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil, retry.Transient(fmt.Errorf("%s is in use: as swap, by a program, by a mount in another namespace such as a container's, or through a partition", d.Path))
	}
	return file, err
}

// pageAligned returns memory that suits direct I/O, and that Go never moves.
func pageAligned(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
}

func release(memory []byte) { _ = unix.Munmap(memory) }
