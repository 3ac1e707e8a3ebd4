// Package memory keeps an idle agent small.
package memory

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"syscall"
)

// Release gives back what a burst of work has left resident: the free heap, which an idle process rarely
// collects, and the program's own pages, most of which only a boot runs. The kernel maps those in again as they are used.
func Release() {
	debug.FreeOSMemory()
	smaps, _ := os.ReadFile("/proc/self/smaps") // Without it, as on macOS, the pages stay.
	for _, r := range unchangedFileRegions(string(smaps)) {
		_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, r.start, r.end-r.start, syscall.MADV_DONTNEED) // It is only advice.
	}
}

type region struct{ start, end uintptr }

// unchangedFileRegions lists the mappings that can be had from their file again. Being read-only is not
// enough: a position-independent build relocates some pages before it protects them.
func unchangedFileRegions(smaps string) (regions []region) {
	var current region
	var isReadOnlyFile bool
	for line := range strings.Lines(smaps) {
		switch fields := strings.Fields(line); {
		case len(fields) >= 5 && !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &current.start, &current.end)
			permissions, inode := fields[1], fields[4]
			isReadOnlyFile = err == nil && !strings.Contains(permissions, "w") && inode != "0"
		case isReadOnlyFile && len(fields) == 3 && fields[0] == "Anonymous:" && fields[1] == "0":
			regions = append(regions, current)
		}
	}
	return regions
}
