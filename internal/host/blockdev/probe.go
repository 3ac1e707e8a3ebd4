package blockdev

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"bootagent/internal/host/proc"
	"bootagent/internal/lazyregexp"
)

// Signature is what blkid recognises on a device. An empty one does not mean that the device is blank.
type Signature struct {
	// Type is a file system, or the likes of swap, LVM2_member and crypto_LUKS.
	Type           string
	UUID, Label    string
	PartitionTable string
}

// Probe reads the signature of a device or a file, past blkid's cache.
func Probe(ctx context.Context, path string) (Signature, error) {
	const nothingFound, conflicting = 2, 8
	result, err := proc.Run(ctx, "blkid", "-p", "-o", "udev", path)
	_, exited := errors.AsType[*proc.ExitError](err)
	switch {
	case err == nil:
		return parseSignature(result.Stdout), nil
	case exited && result.ExitCode == nothingFound && result.Stderr == "": // It gives the same code on errors.
		return Signature{}, nil
	case exited && result.ExitCode == conflicting:
		return Signature{}, fmt.Errorf("%s holds signatures that conflict, and was left as it is; list them with: wipefs %s", path, path)
	}
	return Signature{}, fmt.Errorf("read the signature of %s: %w", path, err)
}

var escapedByte = lazyregexp.New(`\\x[0-9a-f]{2}`)

func parseSignature(output string) Signature {
	values := map[string]string{}
	for line := range strings.Lines(output) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		values[key] = escapedByte().ReplaceAllStringFunc(value, func(escaped string) string {
			decoded, _ := hex.DecodeString(escaped[2:])
			return string(decoded)
		})
	}
	return Signature{
		Type: values["ID_FS_TYPE"], UUID: values["ID_FS_UUID_ENC"], Label: values["ID_FS_LABEL_ENC"],
		PartitionTable: values["ID_PART_TABLE_TYPE"],
	}
}

// HasTable reports a partition table other than atari's, which has no magic number: noise passes
// for one now and then. A real one is still data, so its disk is never blank.
func (s Signature) HasTable() bool { return s.PartitionTable != "" && s.PartitionTable != "atari" }
