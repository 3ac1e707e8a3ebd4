// Package memory keeps small a process that starts in a hurry and then mostly waits.
package memory

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
)

const (
	// nextCollectionAt is more than a run with little to do ever allocates.
	nextCollectionAt = 20 << 20
	// laterPercent is low because the agent's memory is taken from the workloads.
	laterPercent = 50
)

// init puts off collecting, since nearly all that a start allocates stays in use. In main it would come a
// collection too late: the SDKs allocate megabytes as they set themselves up.
func init() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(nextCollectionAt)
	// The cleanup of an object that nothing holds runs after the next collection.
	runtime.AddCleanup(new([64]byte), func(struct{}) {
		debug.SetGCPercent(laterPercent)
		debug.SetMemoryLimit(math.MaxInt64)
	}, struct{}{})
}
