package blockdev

const (
	blockSize   = 4 << 10
	edgeSize    = 4 << 20
	backupSize  = 64 << 10
	spreadSize  = 16 << 10
	spreadCount = 256
)

// place is a range of a device that a Survey reads.
type place struct {
	offset, length int64
	// metadata is set where file systems keep superblocks, so that mkfs writes there.
	metadata bool
}

// places lists the head, the tail, the backup superblocks and samples spread over the rest.
// Recorded fingerprints depend on it: after a change, an interrupted format is refused.
func places(size int64) []place {
	var all []place
	add := func(offset, length int64, metadata bool) {
		start := max(0, offset) / blockSize * blockSize
		if end := min(size, start+length); start < end {
			all = append(all, place{start, end - start, metadata})
		}
	}
	add(0, edgeSize, true)
	add(size-edgeSize+blockSize-1, edgeSize, false)
	for _, groupSize := range []int64{8 << 20, 32 << 20, 128 << 20} { // ext4 with blocks of 1, 2 and 4 KiB.
		for _, group := range []int64{1, 3, 5, 7, 9, 25, 27, 49} {
			add(group*groupSize, backupSize, true)
		}
	}
	add(64<<20, backupSize, true) // btrfs.
	add(256<<30, backupSize, true)
	for i := range int64(15) { // XFS with 4, 8 or 16 allocation groups.
		add(size/16*(i+1), backupSize, true)
	}
	for i := range int64(spreadCount) {
		// Uneven steps, so that data with a regular layout cannot fall between all of them.
		stride := size / spreadCount
		add(i*stride+stride/101*(i*37%89+6), spreadSize, false)
	}
	return all
}
