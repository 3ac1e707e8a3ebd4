package digest

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// Known is a file's digest, and the identity that the file had when the digest was taken.
type Known struct {
	Digest   Digest `json:"digest,omitempty"`
	Identity string `json:"identity,omitempty"`
}

// Identity changes whenever the file may have: a writer can put back the size and the mtime, but
// not the ctime.
func Identity(info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%x:%x:%x:%x:%x", stat.Dev, stat.Ino, info.Size(), info.ModTime().UnixNano(), changeTime(stat))
}

// OpenFunc is os.OpenFile, or the same method of an os.Root.
type OpenFunc func(name string, flag int, perm fs.FileMode) (*os.File, error)

// Update returns the digest of the regular file that info describes. It reads the file only if k
// is out of date or of another algorithm.
func (k Known) Update(open OpenFunc, name string, info fs.FileInfo, algorithm Algorithm) (Known, error) {
	identity := Identity(info)
	if k.Identity == identity && k.Digest != "" && k.Digest.Algorithm() == algorithm {
		return k, nil
	}
	// Without O_NONBLOCK, a pipe swapped in since the stat would hold the open for ever.
	file, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return Known{}, err
	}
	defer file.Close()
	hash := algorithm.New()
	if _, err := io.Copy(hash, io.NewSectionReader(file, 0, info.Size())); err != nil {
		return Known{}, err
	}
	return Known{Digest: hash.Digest(), Identity: identity}, nil
}
