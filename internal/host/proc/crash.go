package proc

import "runtime/debug"

// AbortOnCrash makes a panic, or a watchdog's signal, end this process by SIGABRT and without a core dump,
// which would hold its secrets. Go would exit with 2, which here means a bad config and gets no restart.
func AbortOnCrash() {
	forbidCoreDumps()
	debug.SetTraceback("crash")
}
