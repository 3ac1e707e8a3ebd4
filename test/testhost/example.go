package testhost

import (
	"os"
	"path/filepath"
)

// Example returns examples/NAME/bootagent.yaml as it is shipped.
func (h *Host) Example(name string) string {
	h.t.Helper()
	checkout, err := Checkout()
	h.check(err)
	config, err := os.ReadFile(filepath.Join(checkout, "examples", name, "bootagent.yaml"))
	h.check(err)
	return string(config)
}
