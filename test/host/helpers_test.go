// Package host tests the built binary on throwaway hosts, with real systemd, Docker and disks.
package host

import (
	"archive/tar"
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

// tarOf packs the files, by name, with mode 0755.
func tarOf(t *testing.T, files map[string]string) []byte {
	t.Helper()
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}))
		_, err := archive.Write([]byte(files[name]))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return packed.Bytes()
}

// holdLock takes an fcntl lock as the system's tools do, until the process is signalled.
func holdLock(h *testhost.Host, path string) *testhost.Process {
	holder := h.Start("python3", "-uc", `import fcntl, sys, time
file = open(sys.argv[1], "a")
fcntl.lockf(file, fcntl.LOCK_EX)
print("held")
time.sleep(600)`, path)
	holder.WaitOutput("held")
	return holder
}

// awaitLockReason waits until the status names holdLock's process as the holder of a lock.
func awaitLockReason(h *testhost.Host, path string) {
	h.WaitStatus("the status to name the lock's holder", func(s testhost.Status) bool {
		return slices.ContainsFunc(s.Steps, func(step testhost.Step) bool {
			return strings.Contains(step.Waiting, "python3 (pid") && strings.Contains(step.Waiting, path)
		})
	})
}
