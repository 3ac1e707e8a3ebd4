package disks

import (
	"context"

	"bootagent/internal/host/blockdev"
	"bootagent/internal/host/filesystem"
)

const intents = "format"

// intent is saved before mkfs and removed before the first mount. It is never a permission: the
// disk may have been swapped since, or used on another machine. It only says what to look for.
type intent struct {
	Filesystem filesystem.Type `json:"filesystem"`
	UUID       string          `json:"uuid"`
	// Before is the disk as it was when it was proven to hold no data.
	Before blockdev.Fingerprint `json:"before"`
	Volume *newVolume           `json:"volume,omitempty"`
}

func (d *disk) loadIntent() (*intent, error) {
	var recorded intent
	if found, err := d.task.State.Load(intents, d.name, &recorded); !found {
		return nil, err
	}
	return &recorded, nil
}

// dropIntent must succeed before the disk is used, and so gets data.
func (d *disk) dropIntent() error {
	if d.task.DryRun {
		return nil
	}
	return d.task.State.Delete(intents, d.name)
}

// explains reports whether all that the device holds is what it held when it was proven blank,
// zeros, or the work of the mkfs that was interrupted.
func (i *intent) explains(ctx context.Context, device string, signature blockdev.Signature, survey *blockdev.Survey) bool {
	metadata, elsewhere := survey.WrittenSince(i.Before)
	isForeign := signature.Type != "" && (signature.Type != string(i.Filesystem) || signature.UUID != i.UUID)
	switch {
	case survey.Size != i.Before.Size, elsewhere, isForeign, signature.HasTable():
		return false
	case signature.Type == "" && !metadata:
		return true
	}
	return filesystem.Volume{Type: i.Filesystem, Device: device}.IsUnfinished(ctx, i.UUID)
}
