package disks

import (
	"context"
	"fmt"

	"bootagent/internal/host/blockdev"
	"bootagent/internal/host/filesystem"
	"bootagent/internal/host/proc"
)

// ensureFilesystem leaves the device, which no mount here uses, with the wanted file system.
func (d *disk) ensureFilesystem(ctx context.Context) (made bool, err error) {
	if !d.spec.ReadOnly { // Reading beside another user does no harm.
		if err := d.task.Await(ctx, "the disk to be free", d.device.CheckUnused); err != nil {
			return false, err
		}
	}
	signature, err := blockdev.Probe(ctx, d.device.Path)
	if err != nil {
		return false, err
	}
	recorded, err := d.loadIntent()
	if err != nil {
		return false, err
	}
	isWanted := signature.Type == string(d.spec.Filesystem) && !signature.HasTable()
	mayFormat := d.spec.Format != "never" && !d.spec.ReadOnly
	switch {
	case isWanted && (recorded == nil || !mayFormat):
		return false, d.dropIntent()
	case !mayFormat && (signature.Type != "" || signature.HasTable()):
		return false, d.holdsOther(signature)
	case !mayFormat:
		return false, fmt.Errorf("%s holds no file system, and with format: never or read_only none is made; check that device names the right disk", d.device.Path)
	}

	survey, err := d.survey()
	if err != nil {
		return false, err
	}
	if recorded != nil && recorded.explains(ctx, d.device.Path, signature, survey) {
		return true, d.format(ctx, "finish the interrupted format of", survey, recorded.Volume)
	}
	if isWanted {
		return false, d.dropIntent()
	}
	volume, err := d.proveBlank(ctx, signature, survey)
	if err != nil && recorded != nil {
		return false, fmt.Errorf("a format of this disk was interrupted, but what it holds now cannot be proven to come from that: %w", err)
	} else if err != nil {
		return false, err
	}
	return true, d.format(ctx, "format", survey, volume)
}

// format is the only way to mkfs on a device. The survey must have proven that it holds no data.
func (d *disk) format(ctx context.Context, verb string, survey *blockdev.Survey, volume *newVolume) error {
	summary := fmt.Sprintf("%s %s as %s", verb, d.device, d.spec.Filesystem)
	if volume != nil && volume.Tagged {
		summary += ", and remove its tag " + newVolumeTag
	}
	return d.task.Change(summary, func() error {
		if _, err := proc.Find(d.spec.Filesystem.MakeTool()); err != nil {
			return err
		}
		record := intent{Filesystem: d.spec.Filesystem, UUID: filesystem.NewUUID(), Before: survey.Fingerprint, Volume: volume}
		if err := d.task.State.Save(intents, d.name, record); err != nil {
			return err
		}
		if err := d.spendNewness(ctx, volume); err != nil {
			return err
		}
		if !survey.Zero() {
			if err := d.device.ClearHead(); err != nil {
				return err
			}
		}
		if err := d.volume.Make(ctx, record.UUID, d.spec.MkfsOptions); err != nil {
			return err
		}
		if err := d.device.Sync(); err != nil {
			return err
		}
		return d.dropIntent()
	})
}

// spendNewness comes before the first write, so that no failure leaves a used volume that counts as new.
func (d *disk) spendNewness(ctx context.Context, volume *newVolume) error {
	id := d.volumeID()
	if volume != nil {
		id = volume.ID
		if volume.Tagged {
			if err := d.ebs.Untag(ctx, id, newVolumeTag); err != nil {
				return fmt.Errorf("%s is not formatted until its one-use tag is removed: %w", id, err)
			}
		}
	}
	if id == "" {
		return nil
	}
	return d.task.State.Save(formattedVolumes, id, struct{}{})
}
