// Package heap paces the garbage collector for a process that starts in a hurry and then mostly waits.
// It acts when it is imported, and imports little, so that it goes before the SDKs set themselves up:
// collecting during that took half of the start's CPU time.
package heap

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
)

const (
	// firstCollectionAt is more than a run with little to do ever allocates.
	firstCollectionAt = 20 << 20
	// laterPercent is low because the agent's memory is taken from the workloads.
	laterPercent = 50
)

func init() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(firstCollectionAt)
	// The cleanup of an object that nothing holds runs after the first collection.
	runtime.AddCleanup(new([64]byte), func(struct{}) {
		debug.SetGCPercent(laterPercent)
		debug.SetMemoryLimit(math.MaxInt64)
	}, struct{}{})
}
