package atomicfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Current is what stands at a path now.
type Current struct {
	// Info is nil if nothing does.
	Info fs.FileInfo
	// Content is nil unless it is a regular file.
	Content []byte
}

// Read looks at path without following a link there. It fails on what a file must never replace,
// such as a directory or a device.
func Read(path string) (Current, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Current{}, nil
	case err != nil:
		return Current{}, err
	case info.Mode().Type() == fs.ModeSymlink:
		return Current{Info: info}, nil
	case info.IsDir():
		return Current{}, fmt.Errorf("%s is a directory; move it away, or choose another path", path)
	case !info.Mode().IsRegular():
		return Current{}, fmt.Errorf("%s is a device, socket or pipe; choose another path", path)
	}
	content, err := os.ReadFile(path)
	return Current{Info: info, Content: content}, err
}

// Is reports whether a write of content and attributes would change nothing.
func (c Current) Is(content []byte, attributes Attributes) bool {
	return c.Info != nil && c.Info.Mode().IsRegular() && bytes.Equal(c.Content, content) && attributes.Match(c.Info)
}
