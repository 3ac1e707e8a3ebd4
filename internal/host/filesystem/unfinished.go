package filesystem

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"os"
	"strconv"
	"strings"

	"bootagent/internal/lazyregexp"
)

// IsUnfinished reports whether the device itself shows that Make began on it with this UUID, and
// that nothing has mounted it since. In doubt it says no.
func (v Volume) IsUnfinished(ctx context.Context, uuid string) bool {
	id, err := hex.DecodeString(strings.ReplaceAll(uuid, "-", ""))
	if err != nil || len(id) != 16 {
		return false
	}
	file, err := os.Open(v.Device)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 128<<10)
	if _, err := io.ReadFull(file, head); err != nil {
		return false
	}
	at := func(offset int, want []byte) bool { return bytes.HasPrefix(head[offset:], want) }
	isZero := func(length int) bool { return at(0, make([]byte, length)) }

	switch v.Type {
	case XFS: // The kernel refuses a superblock that is marked as in progress.
		const uuidAt, inProgressAt = 32, 126
		return at(0, []byte("XFSB")) && at(uuidAt, id) && head[inProgressAt] == 1
	case Btrfs: // Likewise one with the magic number that mkfs uses until its last write.
		const superblock, uuidAt, magicAt = 64 << 10, 32, 64
		return isZero(superblock) && at(superblock+uuidAt, id) && at(superblock+magicAt, []byte("!BHRfS_M"))
	case Ext4: // The first superblock is written last.
		return isZero(2<<10) && (v.isUnusedExt4(ctx, uuid, 32768, 4096) || v.isUnusedExt4(ctx, uuid, 8193, 1024))
	}
	return false
}

var untouchedJournal = lazyregexp.New(`(?m)^Journal sequence: +0x00000001\nJournal start: +0$`)

// isUnusedExt4 looks through a backup superblock. A file system that was used and then lost its
// first superblock has the same UUID, but its journal has moved on and it holds files.
func (v Volume) isUnusedExt4(ctx context.Context, uuid string, backup, blockSize int) bool {
	at, size := strconv.Itoa(backup), strconv.Itoa(blockSize)
	header, err := v.run(ctx, "dumpe2fs", "-h", "-o", "superblock="+at, "-o", "blocksize="+size, v.Device)
	if err != nil || !strings.Contains(header.Stdout, uuid) || !untouchedJournal().MatchString(header.Stdout) {
		return false
	}
	listing, err := v.run(ctx, "debugfs", "-c", "-s", at, "-b", size, "-R", "ls -p /", v.Device)
	return err == nil && len(strings.Fields(listing.Stdout)) == 3 && strings.Contains(listing.Stdout, "/lost+found/") // With "." and "..".
}
