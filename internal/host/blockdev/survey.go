package blockdev

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"slices"
)

// Survey is what samples of a device showed.
type Survey struct {
	Fingerprint
	// Noise is whether every sample was incompressible, as on new encrypted storage.
	Noise bool

	metadata map[int64]bool
}

// Fingerprint tells later whether anything was written to the sampled places.
type Fingerprint struct {
	Size int64 `json:"size"`
	// Blocks has a digest for each block that was not all zero, by offset.
	Blocks map[int64]string `json:"blocks"`
}

// Zero reports whether every sample was all zero.
func (s *Survey) Zero() bool { return len(s.Blocks) == 0 }

// FirstData is the offset of the first block that was not zero. There must be one.
func (s *Survey) FirstData() int64 { return slices.Min(slices.Collect(maps.Keys(s.Blocks))) }

// WrittenSince reports whether anything but zeros was written: where mkfs puts superblocks, and elsewhere.
func (s *Survey) WrittenSince(before Fingerprint) (metadata, elsewhere bool) {
	for offset, digest := range s.Blocks {
		if before.Blocks[offset] != digest {
			metadata = metadata || s.metadata[offset]
			elsewhere = elsewhere || !s.metadata[offset]
		}
	}
	return metadata, elsewhere
}

func survey(device io.ReaderAt, size int64) (*Survey, error) {
	if size <= 0 {
		return nil, fmt.Errorf("its size is %d", size)
	}
	buffer, err := pageAligned(edgeSize)
	if err != nil {
		return nil, err
	}
	defer release(buffer)
	found := &Survey{Fingerprint: Fingerprint{Size: size, Blocks: map[int64]string{}}, Noise: true, metadata: map[int64]bool{}}
	for _, place := range places(size) {
		data := buffer[:place.length]
		if n, err := device.ReadAt(data, place.offset); n < len(data) {
			return nil, fmt.Errorf("at byte %d: %w", place.offset+int64(n), err)
		}
		offset := place.offset
		for block := range slices.Chunk(data, blockSize) {
			found.add(offset, block, place.metadata)
			offset += blockSize
		}
	}
	// Noise never repeats itself.
	digests := slices.Compact(slices.Sorted(maps.Values(found.Blocks)))
	found.Noise = found.Noise && len(digests) == len(found.Blocks)
	return found, nil
}

func (s *Survey) add(offset int64, block []byte, metadata bool) {
	s.metadata[offset] = s.metadata[offset] || metadata
	if bytes.Count(block, []byte{0}) == len(block) {
		s.Noise = false
		return
	}
	digest := sha256.Sum256(block)
	s.Blocks[offset] = hex.EncodeToString(digest[:12])
	s.Noise = s.Noise && isUniform(block) && (offset > 0 || !startsStream(block))
}

// isUniform is a chi-squared test of the bytes. Random ones score about 255, and fall outside these
// bounds less than once in a billion blocks; a counter scores too low, and text far too high.
func isUniform(block []byte) bool {
	var counts [256]float64
	for _, b := range block {
		counts[b]++
	}
	expected, score := float64(len(block))/256, 0.0
	for _, count := range counts {
		score += (count - expected) * (count - expected) / expected
	}
	return score > 120 && score < 460
}

// startsStream knows the compressed and encrypted streams that people write to raw disks, and
// that blkid does not: gzip, zstd, xz, bzip2, lz4, zip, 7z, OpenSSL and age.
func startsStream(block []byte) bool {
	magics := []string{"\x1f\x8b\x08", "\x28\xb5\x2f\xfd", "\xfd7zXZ", "BZh", "\x04\x22\x4d\x18", "PK\x03\x04", "7z\xbc\xaf", "Salted__", "age-encryption"}
	return slices.ContainsFunc(magics, func(magic string) bool { return bytes.HasPrefix(block, []byte(magic)) })
}
