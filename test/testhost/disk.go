package testhost

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// A Disk is a loop device on a sparse file. It keeps its names across reboots.
type Disk struct {
	// Path is the disk's link on the host, /dev/disk/by-id/google-NAME,
	// so a config can also call it pd:NAME.
	Path string
	// Device is its node, /dev/loopN, on the host and on this machine.
	Device string
	// File is the backing file, on this machine.
	File string

	host     *Host
	loop     *os.File
	links    []string
	attached bool
}

// AddDisk makes a blank disk of size bytes and attaches it.
func (h *Host) AddDisk(name string, size int64) *Disk {
	h.t.Helper()
	disk := h.NewDisk(name, size)
	disk.Attach()
	return disk
}

// NewDisk makes a blank disk that the host does not see until Attach. The
// links are further names for it under /dev.
func (h *Host) NewDisk(name string, size int64, links ...string) *Disk {
	h.t.Helper()
	backing, err := os.OpenFile(filepath.Join(h.keeper.dir, name+".img"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	h.check(err)
	defer backing.Close()
	h.check(backing.Truncate(size))
	loop, err := openLoop(backing)
	h.check(err)
	path := "/dev/disk/by-id/google-" + name
	disk := &Disk{Path: path, Device: loop.Name(), File: backing.Name(), host: h, loop: loop, links: append([]string{path}, links...)}
	h.disks = append(h.disks, disk)
	return disk
}

// Attach shows the disk to the host, now and in later boots. The host has no
// udev, so call it again to get nodes and -partN links for new partitions.
func (d *Disk) Attach() {
	d.host.t.Helper()
	d.attached = true
	if d.host.IsOn() {
		d.host.Sh(d.addScript())
	}
}

// Detach hides the disk from the host, now and in later boots. It does not unmount it.
func (d *Disk) Detach() {
	d.host.t.Helper()
	d.attached = false
	if d.host.IsOn() {
		d.host.Sh(fmt.Sprintf(`rm -f %[1]s %[1]sp*; for link in %[2]s; do rm -f $link $link-part*; done`, d.Device, strings.Join(d.links, " ")))
	}
}

func (d *Disk) addScript() string {
	// Some kernels read no partition tables; partx tells them what is there.
	return fmt.Sprintf(`
[ -e /dev/%[1]s ] || mknod -m 660 /dev/%[1]s b $(tr : ' ' </sys/class/block/%[1]s/dev)
partx --update /dev/%[1]s 2>/dev/null || true
for entry in /sys/class/block/%[1]s /sys/class/block/%[1]sp*; do
	[ -e $entry ] || continue
	node=/dev/${entry##*/} suffix=
	[ ! -e $entry/partition ] || suffix=-part$(cat $entry/partition)
	[ -z "$suffix" ] || { rm -f $node; mknod -m 660 $node b $(tr : ' ' <$entry/dev); }
	for link in %[2]s; do mkdir -p ${link%%/*}; ln -sfr $node $link$suffix; done
done
`, filepath.Base(d.Device), strings.Join(d.links, " "))
}

// Digest returns the SHA-256 of the whole disk, to show that nothing wrote to it.
func (d *Disk) Digest() string {
	d.host.t.Helper()
	d.host.check(d.loop.Sync())
	backing, err := os.Open(d.File)
	d.host.check(err)
	defer backing.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, backing)
	d.host.check(err)
	return fmt.Sprintf("%x", sum.Sum(nil))
}
