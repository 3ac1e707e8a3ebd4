package disks

import (
	"context"
	"fmt"

	"github.com/docker/go-units"

	"bootagent/internal/host/filesystem"
)

func (d *disk) grow(ctx context.Context, dir string) error {
	if whole := d.device.Disk; whole != nil && d.device.IsLast && filesystem.WorthGrowing(d.device.Start+d.device.Size, whole.Size) {
		d.task.Log.Warn(fmt.Sprintf("%s ends %s before its disk does, and bootagent never edits a partition table; to use that space, run: growpart %s %d",
			d.device.Path, bytesSize(whole.Size-d.device.Start-d.device.Size), whole.Path, d.device.Partition))
	}
	growth, err := d.volume.Growth(ctx, dir, d.device.Size)
	if err != nil || growth == nil {
		return err
	}
	summary := fmt.Sprintf("grow %s from %s to %s", dir, bytesSize(growth.From), bytesSize(d.device.Size))
	return d.task.Change(summary, func() error { return growth.Apply(ctx) })
}

func bytesSize(size int64) string { return units.BytesSize(float64(size)) }
