package main

import (
	"fmt"
	"os"
	"path"

	"bootagent/internal/entrypoint"
)

// serveAsEntrypoint does not return if this is the hidden command that starts a container's program.
// It comes before all else, since the flags, variables and signals here are that program's.
func serveAsEntrypoint() {
	if len(os.Args) < 2 || os.Args[1] != entrypoint.Verb {
		return
	}
	code, err := entrypoint.Exec(path.Join(entrypoint.Dir, entrypoint.File), os.Args[2:])
	fmt.Fprintln(os.Stderr, "bootagent entrypoint:", err)
	os.Exit(code)
}
