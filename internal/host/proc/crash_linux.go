package proc

import "golang.org/x/sys/unix"

// Unlike a limit, this also holds for a dump that is piped to a collector, and no child inherits it.
func forbidCoreDumps() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
