package blockdev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"bootagent/internal/lazyregexp"
)

// AbsentError says that no device has a name, so far.
type AbsentError struct {
	Wanted  string
	Present []*Device
}

func (e *AbsentError) Error() string {
	return fmt.Sprintf("%s is not attached; the disks here are: %s", e.Wanted, cmp.Or(list(e.Present), "none"))
}

// Find returns the one device with this name, or with a number above 0 that partition of it.
func (f Finder) Find(ctx context.Context, name Name, partition int) (*Device, error) {
	all, err := f.all()
	if err != nil {
		return nil, err
	}
	matches, err := f.match(ctx, name, all)
	if err != nil {
		return nil, err
	}
	if len(matches) > 1 {
		return nil, fmt.Errorf("%s is ambiguous, as it matches %s; name the disk in another way, or detach the one that is not meant", name, list(matches))
	}
	wanted := string(name)
	if len(matches) == 1 && partition > 0 {
		disk := matches[0]
		wanted = fmt.Sprintf("partition %d of %s", partition, name)
		matches = where(all, func(d *Device) bool { return d.Disk == disk && d.Partition == partition })
	}
	if len(matches) == 0 || !f.hasNode(matches[0]) {
		return nil, &AbsentError{Wanted: wanted, Present: where(all, f.hasNode)}
	}
	return matches[0], nil
}

func (f Finder) match(ctx context.Context, name Name, all []*Device) ([]*Device, error) {
	kind, value := name.split()
	// A udev link may be stale, so it only names a disk whose hardware gives no name.
	named := func(matches, isNameless func(*Device) bool, link string) []*Device {
		linked, _ := f.at(link, all)
		return where(all, func(d *Device) bool { return matches(d) || d == linked && isNameless(d) })
	}
	switch {
	case kind == "pd":
		return named(func(d *Device) bool { return d.GoogleName == value },
			func(d *Device) bool { return d.GoogleName == "" }, "disk/by-id/google-"+value), nil
	case name.VolumeID() != "":
		return named(func(d *Device) bool { return d.VolumeID == value },
			func(d *Device) bool { return d.VolumeID == "" }, "disk/by-id/nvme-Amazon_Elastic_Block_Store_"+strings.Replace(value, "-", "", 1)), nil
	case kind == "ebs":
		// Where /dev/sdf is no link but a SCSI disk, its letter says nothing about an attachment.
		return named(func(d *Device) bool { return d.IsAttachedAs(value) },
			func(d *Device) bool { return d.Attachment == "" && !strings.HasPrefix(d.name, "sd") }, filepath.Base(value)), nil
	case kind == "instance-store":
		return nth(where(all, (*Device).IsInstanceStore), value), nil
	case kind == "local-ssd":
		return f.localSSD(all, value), nil
	case name.ByContent():
		return f.holding(ctx, all, kind, value)
	}
	device, err := f.at(strings.TrimPrefix(value, "/dev/"), all)
	return where(all, func(d *Device) bool { return d == device }), err
}

// at returns the device whose node is at a path under /dev, or nil.
func (f Finder) at(relative string, all []*Device) (*Device, error) {
	path, err := filepath.EvalSymlinks(filepath.Join(f.dev, relative))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	number, err := f.number(path)
	for _, device := range all {
		if err == nil && device.Number == number {
			if !f.hasNode(device) {
				device.Path = path
			}
			return device, nil
		}
	}
	return nil, err
}

var localNVMeModel = lazyregexp.New(`^nvme_card[0-9]*$`)

func (f Finder) localSSD(all []*Device, index string) []*Device {
	for _, link := range []string{"google-local-nvme-ssd-", "google-local-ssd-"} {
		if linked, _ := f.at("disk/by-id/"+link+index, all); linked != nil {
			return []*Device{linked}
		}
	}
	scsi := where(all, func(d *Device) bool { return d.Model == "EphemeralDisk" && d.GoogleName == "local-ssd-"+index })
	return append(scsi, nth(where(all, func(d *Device) bool { return localNVMeModel().MatchString(d.Model) }), index)...)
}

// holding reads every disk, since the link in /dev/disk/by-label would hide a second match.
func (f Finder) holding(ctx context.Context, all []*Device, kind, value string) ([]*Device, error) {
	matches := where(all, func(d *Device) bool {
		if !f.hasNode(d) || len(d.Holders) > 0 {
			return false
		}
		found, err := Probe(ctx, d.Path) // A disk that cannot be read must not hold up the others.
		return err == nil && (kind == "label" && found.Label == value || kind == "uuid" && strings.EqualFold(found.UUID, value))
	})
	return matches, ctx.Err()
}

// nth counts local disks by what their hardware says, as the kernel's names change between boots.
func nth(disks []*Device, index string) []*Device {
	slices.SortFunc(disks, func(a, b *Device) int {
		return cmp.Or(len(a.Model)-len(b.Model), cmp.Compare(a.Model, b.Model), cmp.Compare(a.Serial, b.Serial), a.namespace-b.namespace)
	})
	if i, err := strconv.Atoi(index); err == nil && i < len(disks) {
		return disks[i : i+1]
	}
	return nil
}

func where(devices []*Device, keep func(*Device) bool) []*Device {
	return slices.DeleteFunc(slices.Clone(devices), func(d *Device) bool { return !keep(d) })
}

func list(devices []*Device) string {
	var described []string
	for _, device := range devices {
		described = append(described, device.String())
	}
	return strings.Join(described, ", ")
}
