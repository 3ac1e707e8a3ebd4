package tree

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Selection says which entries are unpacked, and under which names.
type Selection struct {
	// Strip is how many leading components to drop. As for tar, a leading ./ is one.
	Strip int
	// Members and Exclude are patterns for names after Strip. A directory brings all that is in it.
	Members, Exclude []string
}

const maxNameLength = 4096

var errLeaves = errors.New("it leads out of the destination, so the archive is refused")

// rename returns an entry's name within the destination, or "." if nothing of it is left.
func (s Selection) rename(name string) (string, error) {
	parts := strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
	if path.IsAbs(name) || slices.Contains(parts, "..") {
		return "", errLeaves
	}
	if len(name) > maxNameLength {
		return "", fmt.Errorf("its name is longer than %d bytes", maxNameLength)
	}
	return path.Clean(strings.Join(parts[min(s.Strip, len(parts)):], "/")), nil
}

// wants reports whether a name is selected, and notes in matched the members that it fits.
func (s Selection) wants(name string, matched map[string]bool) bool {
	if slices.ContainsFunc(s.Exclude, func(pattern string) bool { return covers(pattern, name) }) {
		return false
	}
	wanted := len(s.Members) == 0
	for _, pattern := range s.Members {
		if covers(pattern, name) {
			wanted, matched[pattern] = true, true
		}
	}
	return wanted
}

func covers(pattern, name string) bool {
	for pattern = path.Clean(pattern); name != "."; name = path.Dir(name) {
		if fits, _ := path.Match(pattern, name); fits || pattern == name {
			return true
		}
	}
	return false
}

// linkTarget returns what a symbolic link at name may point to. In a clean path every ".." comes
// first, where it climbs real directories, so no chain of such links can lead out.
func linkTarget(name, target string) (string, error) {
	joined := path.Join(path.Dir(name), target)
	if target == "" || path.IsAbs(target) || joined == ".." || strings.HasPrefix(joined, "../") {
		return "", fmt.Errorf("a link to %.200q: %w", target, errLeaves)
	}
	if slices.Contains(strings.Split(target, "/"), "..") {
		return path.Clean(target), nil
	}
	return target, nil
}
