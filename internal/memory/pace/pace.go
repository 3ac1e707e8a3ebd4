// Package pace sets the garbage collector for a process that starts in a hurry and then mostly waits.
// The SDKs allocate megabytes as they set themselves up, and collecting during that takes a fifth of
// a start's CPU time. So it acts when it is imported, and imports only what they need too.
package pace

import (
	"math"
	"os"
	"runtime"
	_ "unsafe" // For go:linkname.
)

const (
	// firstCollectionAt is more than a run with little to do ever allocates.
	firstCollectionAt = 20 << 20
	// laterPercent is low because the agent's memory is taken from the workloads.
	laterPercent = 50
)

// These are runtime/debug's SetGCPercent and SetMemoryLimit. Packages are set up in the order of
// their paths, so importing that one would put this one after the SDKs.

//go:linkname setGCPercent runtime/debug.setGCPercent
func setGCPercent(int32) int32

//go:linkname setMemoryLimit runtime/debug.setMemoryLimit
func setMemoryLimit(int64) int64

func init() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	setGCPercent(-1)
	setMemoryLimit(firstCollectionAt)
	// The cleanup of an object that nothing holds runs after the first collection.
	runtime.AddCleanup(new([64]byte), func(struct{}) {
		setGCPercent(laterPercent)
		setMemoryLimit(math.MaxInt64)
	}, struct{}{})
}
