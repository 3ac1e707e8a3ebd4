package memory

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// mapPage maps a file that holds "a" privately, and leaves it read-only after edit.
func mapPage(t *testing.T, edit func(page []byte)) []byte {
	path := filepath.Join(t.TempDir(), "page")
	require.NoError(t, os.WriteFile(path, []byte("a"), 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	page, err := syscall.Mmap(int(file.Fd()), 0, os.Getpagesize(), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, syscall.Munmap(page)) })
	edit(page)
	require.NoError(t, syscall.Mprotect(page, syscall.PROT_READ))
	return page
}

func isMappedIn(t *testing.T, page []byte) bool {
	pagemap, err := os.Open("/proc/self/pagemap")
	require.NoError(t, err)
	defer pagemap.Close()
	var entry [8]byte
	_, err = pagemap.ReadAt(entry[:], int64(uintptr(unsafe.Pointer(&page[0])))/int64(len(page))*8)
	require.NoError(t, err)
	return entry[7]&0x80 != 0
}

func TestReleaseDropsOnlyWhatItsFileStillHolds(t *testing.T) {
	unchanged, relocated := mapPage(t, func([]byte) {}), mapPage(t, func(page []byte) { page[0] = 'b' })
	require.EqualValues(t, 'a', unchanged[0])
	require.True(t, isMappedIn(t, unchanged))

	Release()
	assert.False(t, isMappedIn(t, unchanged))
	assert.EqualValues(t, 'a', unchanged[0])
	assert.EqualValues(t, 'b', relocated[0])
}
