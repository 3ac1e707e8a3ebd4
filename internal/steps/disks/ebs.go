package disks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"bootagent/internal/cloud/aws"
	"bootagent/internal/host/blockdev"
	"bootagent/internal/retry"
)

// newVolumeTag, set to true, is a person's word that a volume has never held data.
const newVolumeTag = "bootagent:new-volume"

// launchWindow is how far apart a launch and the creation and attachment of its volumes may lie.
const launchWindow = 2 * time.Minute

// EBS is what the step asks EC2, and only when the disk cannot say: whether one that reads as
// noise is new, and on Xen where a volume is attached.
type EBS struct {
	Volumes func(context.Context) ([]aws.Volume, error)
	Untag   func(ctx context.Context, volumeID, key string) error
}

func isXen(devices []*blockdev.Device) bool {
	return slices.ContainsFunc(devices, (*blockdev.Device).IsXen)
}

func (s *Step) findOnXen(ctx context.Context, volumeID string, absent error) (*blockdev.Device, error) {
	volumes, err := s.ebs.Volumes(ctx)
	if err != nil {
		return nil, fmt.Errorf("on Xen only EC2 knows which disk is %s, unless you name it as ebs:/dev/sdX: %w", volumeID, err)
	}
	for _, volume := range volumes {
		if name := blockdev.Name("ebs:" + volume.Device); volume.ID == volumeID && name.Validate() == nil {
			device, err := s.devices.Find(ctx, name, s.spec.Partition)
			if _, isAbsent := errors.AsType[*blockdev.AbsentError](err); !isAbsent {
				return device, err
			}
		}
	}
	return nil, retry.After(absent, 2*time.Second) // EC2's API is rate-limited for the whole account.
}

// newVolume is a volume whose noise is known to be no data.
type newVolume struct {
	ID     string `json:"id"`
	Tagged bool   `json:"tagged"`
}

// formattedVolumes is the kind of record that keeps a volume from being new twice.
const formattedVolumes = "formatted-volume"

// proveNew fails unless the device, which reads as noise, is an EBS volume that has never held data.
func (d *disk) proveNew(ctx context.Context) (*newVolume, error) {
	noise := d.device.Path + " reads as noise, as both new encrypted storage and data that is encrypted without a header do"
	id := d.volumeID()
	if id == "" && !d.device.IsXen() {
		return nil, fmt.Errorf("%s, and was left as it is; %s", noise, d.byHand())
	}
	volumes, err := d.ebs.Volumes(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s, and EC2 could not say whether it is new: %w; or, %s", noise, err, d.byHand())
	}
	i := slices.IndexFunc(volumes, func(v aws.Volume) bool { return v.ID == id || id == "" && d.device.IsAttachedAs(v.Device) })
	if i < 0 {
		return nil, retry.Transient(fmt.Errorf("%s, and EC2 does not list it as attached here; %s", noise, d.byHand()))
	}
	volume := volumes[i]
	wasFormatted, err := d.task.State.Load(formattedVolumes, volume.ID, new(struct{}))
	tagged := volume.Tags[newVolumeTag] == "true"
	var doubt string
	switch {
	case err != nil:
		return nil, err
	case volume.SnapshotID != "":
		doubt = "was made from " + volume.SnapshotID
	case volume.Shared:
		doubt = "is attached to another instance too"
	case wasFormatted:
		doubt = "was formatted here before"
	case tagged || cameWithInstance(volume):
		return &newVolume{ID: volume.ID, Tagged: tagged}, nil
	default:
		return nil, fmt.Errorf("%s, and was left as it is, since %s was not created with this instance; if it has never held data, tag it %s=true, which allows one format",
			noise, volume.ID, newVolumeTag)
	}
	return nil, fmt.Errorf("%s, and was left as it is, since %s %s; %s", noise, volume.ID, doubt, d.byHand())
}

// volumeID is empty for a partition: whoever made the table has used the volume.
func (d *disk) volumeID() string {
	if d.device.Disk != nil {
		return ""
	}
	if d.device.VolumeID != "" {
		return d.device.VolumeID
	}
	return blockdev.Name(d.spec.Device).VolumeID()
}

func cameWithInstance(volume aws.Volume) bool {
	return !volume.Created.IsZero() &&
		volume.Created.Sub(volume.InstanceStarted).Abs() <= launchWindow && volume.Attached.Sub(volume.Created).Abs() <= launchWindow
}
