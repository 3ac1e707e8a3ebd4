package filesystem

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"bootagent/internal/lazyregexp"
)

var (
	ext4Size  = lazyregexp.New(`(?ms)^Block count: +(\d+)$.*^Block size: +(\d+)$`)
	xfsSize   = lazyregexp.New(`(?m)^data += +bsize=(\d+) +blocks=(\d+)`)
	btrfsSize = lazyregexp.New(`(?m)^\s*devid +(\d+) size (\d+) `)
)

// Growth is the command that makes a mounted file system fill its device.
type Growth struct {
	// From is the size now, in bytes.
	From    int64
	volume  Volume
	command []string
}

// Growth looks at the volume, mounted on dir, and returns nil if it fills its device already.
func (v Volume) Growth(ctx context.Context, dir string, deviceSize int64) (*Growth, error) {
	growth := &Growth{volume: v}
	switch v.Type {
	case Ext4, XFS:
		pattern, look, grow := ext4Size, []string{"dumpe2fs", "-h", v.Device}, []string{"resize2fs", v.Device}
		if v.Type == XFS {
			pattern, look, grow = xfsSize, []string{"xfs_growfs", "-n", dir}, []string{"xfs_growfs", "-d", dir}
		}
		factors, err := v.numbers(ctx, pattern(), look...)
		if err != nil {
			return nil, err
		}
		growth.From, growth.command = factors[0][0]*factors[0][1], grow
	case Btrfs:
		devices, err := v.numbers(ctx, btrfsSize(), "btrfs", "filesystem", "show", "--raw", dir)
		if err != nil || len(devices) > 1 { // One that spans devices was laid out by a person.
			return nil, err
		}
		growth.From, growth.command = devices[0][1], []string{"btrfs", "filesystem", "resize", fmt.Sprintf("%d:max", devices[0][0]), dir}
	}
	if growth.command == nil || !WorthGrowing(growth.From, deviceSize) {
		return nil, nil
	}
	return growth, nil
}

// WorthGrowing ignores the remainder that is too small for one more block group, which would
// otherwise be a change at every boot.
func WorthGrowing(size, room int64) bool { return room-size >= 16<<20+room>>20 }

// Apply grows the file system.
func (g *Growth) Apply(ctx context.Context) error {
	_, err := g.volume.run(ctx, g.command...)
	return err
}

// numbers runs a tool, and returns the pattern's two numbers for each of its matches.
func (v Volume) numbers(ctx context.Context, pattern *regexp.Regexp, args ...string) ([][2]int64, error) {
	result, err := v.run(ctx, args...)
	if err != nil {
		return nil, err
	}
	var pairs [][2]int64
	for _, match := range pattern.FindAllStringSubmatch(result.Stdout, -1) {
		first, _ := strconv.ParseInt(match[1], 10, 64)
		second, _ := strconv.ParseInt(match[2], 10, 64)
		pairs = append(pairs, [2]int64{first, second})
	}
	if len(pairs) == 0 {
		return nil, fmt.Errorf("%s printed no size for %s", args[0], v.Device)
	}
	return pairs, nil
}
