package disks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/account"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/blockdev"
	"bootagent/internal/host/filesystem"
	"bootagent/internal/host/mounts"
)

func (s *Step) convergeSwapFile(ctx context.Context, task *bootstrap.Task) error {
	path, size := string(s.spec.SwapFile), int64(s.spec.Size)
	active, err := filesystem.ActiveSwap()
	if err != nil {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if info != nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, and was left as it is; choose another path", path)
	}
	if slices.ContainsFunc(active, sameFileAs(path)) {
		if info != nil && info.Size() != size { // Turning it off could exhaust the memory.
			task.Log.Warn(fmt.Sprintf("%s is in use at %s, and gets its new size at the next boot", path, bytesSize(info.Size())))
		}
		return nil
	}
	isSwap := false
	if info != nil {
		if isSwap, err = isSwapElseBlank(ctx, path); err != nil {
			return err
		}
	}
	// It will hold other processes' memory.
	private := atomicfile.Attributes{Mode: 0o600, Owner: &account.IDs{}}
	if !isSwap || info.Size() != size || !private.Match(info) {
		err := task.Change(fmt.Sprintf("make the swap file %s of %s", path, bytesSize(size)), func() error { return makeSwapFile(ctx, path, size, private) })
		if err != nil {
			return err
		}
	}
	return task.Change("swap to "+path, func() error {
		if err := filesystem.SwapOn(ctx, path); err != nil {
			return fmt.Errorf("%w; a swap file must be on ext4, XFS or btrfs, and one that was copied or is sparse must be removed first", err)
		}
		return nil
	})
}

// isSwapElseBlank fails unless the file is swap or all zero, the two things that may be replaced.
func isSwapElseBlank(ctx context.Context, path string) (isSwap bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	for buffer := make([]byte, 1<<20); ctx.Err() == nil; {
		n, err := file.Read(buffer)
		if errors.Is(err, io.EOF) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		if bytes.Count(buffer[:n], []byte{0}) < n {
			break
		}
	}
	signature, err := blockdev.Probe(ctx, path)
	if err == nil && (signature.Type != string(filesystem.Swap) || signature.HasTable()) {
		err = fmt.Errorf("%s holds data that is not swap, and was left as it is; move it away, or choose another path", path)
	}
	return err == nil, err
}

func makeSwapFile(ctx context.Context, path string, size int64, attributes atomicfile.Attributes) error {
	pending, err := atomicfile.Create(path)
	if err != nil {
		return err
	}
	defer pending.Discard()
	if err := filesystem.AllocateSwap(pending.File, size); err != nil {
		return mounts.Explain(path, fmt.Errorf("make %s: %w", path, err))
	}
	if err := (filesystem.Volume{Type: filesystem.Swap, Device: pending.Name()}).Make(ctx, filesystem.NewUUID(), nil); err != nil {
		return err
	}
	return pending.Commit(attributes)
}
