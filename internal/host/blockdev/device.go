// Package blockdev finds block devices by the names that clouds give them, and reads what is on
// them. It decides nothing: the disks step does.
package blockdev

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

// Device is a disk or a partition.
type Device struct {
	// Path is the device node, with links resolved.
	Path string
	// Number is "major:minor". Unlike a path, it is the same under every name.
	Number   string
	Size     int64
	ReadOnly bool
	// Holders are the RAID, LVM or encryption devices that are built on this one.
	Holders []string

	// What the hardware says about a whole disk. Each may be empty.
	Model, Serial string
	// VolumeID is the EBS volume, as in vol-0123456789abcdef0.
	VolumeID string
	// Attachment is the name under which an EBS volume is attached, without "/dev/".
	Attachment string
	// GoogleName is the device name of a GCE disk.
	GoogleName string

	// Disk is set on a partition, as are its number, its offset in bytes and whether none lies behind it.
	Disk      *Device
	Partition int
	Start     int64
	IsLast    bool

	name      string
	namespace int
}

// IsInstanceStore reports whether the device is a whole EC2 instance store disk.
func (d *Device) IsInstanceStore() bool { return d.Model == "Amazon EC2 NVMe Instance Storage" }

// IsXen reports whether the device is a whole Xen disk, which has no serial number.
func (d *Device) IsXen() bool { return d.Disk == nil && strings.HasPrefix(d.name, "xvd") }

// IsAttachedAs reports whether the device is the EBS volume that EC2 lists under this name.
func (d *Device) IsAttachedAs(attachment string) bool {
	attachment = strings.TrimPrefix(attachment, "/dev/")
	if letters, isSD := strings.CutPrefix(attachment, "sd"); d.IsXen() {
		return d.name == attachment || isSD && d.name == "xvd"+letters
	}
	return d.Attachment != "" && d.Attachment == attachment
}

// Is reports whether path is a node of this device.
func (d *Device) Is(path string) bool {
	number, err := nodeNumber(path)
	return err == nil && number == d.Number
}

// String gives the path, the size and the names that a config could use.
func (d *Device) String() string {
	facts := []string{units.BytesSize(float64(d.Size))}
	for _, name := range [][2]string{{"ebs:", d.VolumeID}, {"ebs:/dev/", d.Attachment}, {"pd:", d.GoogleName}, {"", d.Model}} {
		if name[1] != "" {
			facts = append(facts, name[0]+name[1])
		}
	}
	if d.ReadOnly {
		facts = append(facts, "read-only")
	}
	return fmt.Sprintf("%s (%s)", d.Path, strings.Join(facts, ", "))
}

func nodeNumber(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if info.Mode().Type() != os.ModeDevice {
		return "", fmt.Errorf("%s is not a block device", path)
	}
	number := uint64(info.Sys().(*syscall.Stat_t).Rdev) //nolint:unconvert // It is narrower on macOS.
	return fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number)), nil
}
