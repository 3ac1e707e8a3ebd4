package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// InputError is a bad config or a bad use of a command: trying again cannot help.
type InputError struct{ Err error }

func (e *InputError) Error() string { return e.Err.Error() }
func (e *InputError) Unwrap() error { return e.Err }

func withRootHint(err error) error {
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return fmt.Errorf("%w; run as root, or set --state-dir and --run-dir to directories of your own", err)
	}
	return err
}
