package disks

import (
	"context"

	"bootagent/internal/doctor"
	"bootagent/internal/host/filesystem"
)

// Checks looks for the disk, and for the tools of its file system.
func (s *Step) Checks(c *doctor.Checks) {
	switch {
	case s.spec.SwapFile != "":
		c.Tool(filesystem.Swap.MakeTool(), filesystem.Swap.Package())
		return
	case s.spec.Device == tmpfs || !c.IsRendered:
		return
	}
	c.Add("disk "+s.name, "attach the disk, or correct device", func(ctx context.Context) (string, error) {
		device, err := s.find(ctx)
		if err != nil {
			return "", err
		}
		return string(s.spec.Device) + " is " + device.String(), nil
	})
	c.Tool("blkid", "util-linux")
	if s.spec.Format != "never" {
		c.Tool(s.spec.Filesystem.MakeTool(), s.spec.Filesystem.Package())
	}
	if s.spec.Filesystem == filesystem.Ext4 {
		c.Tool("e2fsck", filesystem.Ext4.Package())
	}
}
