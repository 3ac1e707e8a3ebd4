//go:build !linux

package proc

import "os"

// newCapture returns a nameless file for a program's output.
func newCapture() (*os.File, error) {
	file, err := os.CreateTemp("", "bootagent")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
