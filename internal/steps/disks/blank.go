package disks

import (
	"context"
	"fmt"

	"bootagent/internal/host/blockdev"
	"bootagent/internal/host/filesystem"
	"bootagent/internal/retry"
)

// proveBlank fails unless the device holds no data. For noise on EBS it also returns the volume.
func (d *disk) proveBlank(ctx context.Context, signature blockdev.Signature, survey *blockdev.Survey) (*newVolume, error) {
	switch {
	case signature.Type != "" || signature.HasTable():
		return nil, d.holdsOther(signature)
	case survey.Zero(), survey.Noise && d.device.IsInstanceStore():
		return nil, nil
	case survey.Noise:
		return d.proveNew(ctx)
	}
	advice := d.byHand()
	if d.spec.Filesystem != filesystem.Swap {
		advice = "if its file system is damaged, take a snapshot and repair it; " + advice
	}
	return nil, fmt.Errorf("%s has no signature but is not blank, with data in the block at byte %d, and was left as it is; %s",
		d.device.Path, survey.FirstData(), advice)
}

func (d *disk) survey() (*blockdev.Survey, error) {
	survey, err := d.device.Survey()
	if err != nil && !retry.IsTransient(err) {
		return nil, fmt.Errorf("%s could not be read, and was left as it is: %w", d.device.Path, err)
	}
	return survey, err
}

func (d *disk) holdsOther(signature blockdev.Signature) error {
	found, advice := signature.Type, "check that device names the right disk"
	switch filesystem.Type(found) {
	case filesystem.Ext4, filesystem.XFS, filesystem.Btrfs, filesystem.Swap:
		advice = fmt.Sprintf("set filesystem: %s to use it, or %s", found, advice)
	}
	if signature.HasTable() {
		found, advice = "a "+signature.PartitionTable+" partition table", "set partition to use a part of it, or check that device names the right disk"
	}
	return fmt.Errorf("%s holds %s, not %s, and was left as it is; %s", d.device.Path, found, d.spec.Filesystem, advice)
}

// byHand is the way on for a disk that is refused. There is no setting for it, since a setting
// would stay in the config and meet the next disk too.
func (d *disk) byHand() string {
	return fmt.Sprintf("if you are sure that it holds nothing, format it yourself with %s", d.spec.Filesystem.MakeTool())
}
