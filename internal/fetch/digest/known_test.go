package digest

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFileIsReadOnlyWhenItsIdentityOrTheAlgorithmChanges(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	reads := 0
	var known Known
	update := func(algorithm Algorithm) {
		info, err := os.Stat(path)
		require.NoError(t, err)
		known, err = known.Update(func(name string, flag int, perm fs.FileMode) (*os.File, error) {
			reads++
			return os.OpenFile(name, flag, perm)
		}, path, info, algorithm)
		require.NoError(t, err)
	}

	require.NoError(t, os.WriteFile(path, nil, 0o600))
	update(SHA512)
	update(SHA256)
	update(SHA256)
	assert.Equal(t, 2, reads)

	require.NoError(t, os.WriteFile(path, []byte("test"), 0o600))
	update(SHA256)
	assert.EqualValues(t, "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08", known.Digest)
}
