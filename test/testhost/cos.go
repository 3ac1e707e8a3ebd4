package testhost

import (
	_ "embed"
	"io/fs"
	"strings"
)

//go:embed cos_prepare.sh
var cosPrepareScript string

//go:embed cos_init.sh
var cosInitScript string

// cosPrograms is where a COS host keeps bootagent and the stand-in programs. It is on the PATH of
// tests' commands, and not of units.
const cosPrograms = "/var/lib/google/bootagent"

// Deliver is WriteFile for a part of the user data: a COS host writes it again at every boot.
func (h *Host) Deliver(path, content string, mode fs.FileMode) {
	h.t.Helper()
	if h.cos {
		h.WriteFile("/var/lib/testhost/write_files"+path, content, mode)
	}
	if !h.cos || h.IsOn() {
		h.WriteFile(path, content, mode)
	}
}

// WriteImageFile writes to the root disk even where the host sees it read-only. On a COS host, a
// file under /etc shows from the next boot on.
func (h *Host) WriteImageFile(path, content string, mode fs.FileMode) {
	h.t.Helper()
	h.must(h.start(h.offline(writeCommand(path, mode)...), strings.NewReader(content)).Wait())
}

// runAtEveryBoot sets the runcmd of a COS host's user data.
func (h *Host) runAtEveryBoot(argv []string) {
	h.t.Helper()
	var line strings.Builder
	for _, arg := range argv {
		line.WriteString("'" + strings.ReplaceAll(arg, "'", `'\''`) + "' ")
	}
	h.WriteFile("/var/lib/testhost/runcmd", line.String(), 0o644)
}

func (h *Host) programPath(name string) string {
	if h.cos {
		return cosPrograms + "/" + name
	}
	return "/usr/local/bin/" + name
}
