package atomicfile

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"bootagent/internal/host/account"
)

// CheckLinks refuses a path that passes through one user's link to what another user owns. A job or
// a container could plant such a link in its own directory, and have root write through it at the next boot.
func CheckLinks(path string) error {
	for ; filepath.Dir(path) != path; path = filepath.Dir(path) {
		link, err := os.Lstat(path)
		if err != nil || link.Mode().Type() != fs.ModeSymlink {
			continue
		}
		planter := account.OwnerOf(link).UID
		if planter == 0 || planter == os.Geteuid() {
			continue
		}
		if target, err := os.Stat(path); err != nil || account.OwnerOf(target).UID != planter {
			return fmt.Errorf("%s is a link that uid %d made to something that is not its own; remove it, or name the real path", path, planter)
		}
	}
	return nil
}
