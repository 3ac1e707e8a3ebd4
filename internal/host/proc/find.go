package proc

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// SystemPath is searched after $PATH, which lacks the sbin directories in many login shells.
const SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Find returns the path of a program. The error wraps exec.ErrNotFound.
func Find(program string) (string, error) {
	if strings.Contains(program, "/") {
		return program, nil
	}
	if path, found := FindIn(searchPath(), program); found {
		return path, nil
	}
	return "", fmt.Errorf("%s: %w; install the package that provides it", program, exec.ErrNotFound)
}

// Has reports whether Find finds a program by its bare name.
func Has(program string) bool {
	_, found := FindIn(searchPath(), program)
	return found
}

// FindIn looks in the absolute directories of a list such as $PATH.
func FindIn(search, program string) (path string, found bool) {
	for _, dir := range filepath.SplitList(search) {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil && filepath.IsAbs(path) {
			return path, true
		}
	}
	return "", false
}

func searchPath() string { return strings.TrimPrefix(os.Getenv("PATH")+":"+SystemPath, ":") }
