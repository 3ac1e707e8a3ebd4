package docker

import (
	"errors"
	"io/fs"
	"strings"
)

// engineError is the engine's answer without the client's preamble.
type engineError struct{ error }

func (e engineError) Error() string {
	return strings.TrimSpace(strings.TrimPrefix(e.error.Error(), "Error response from daemon: "))
}

func (e engineError) Unwrap() error { return e.error }

func isDeniedSocket(err error) bool { return errors.Is(err, fs.ErrPermission) }

// mentions reports whether err's text holds one of the lower-case phrases. The engine passes on
// what a registry or a runtime said as text alone, under one status.
func mentions(err error, phrases ...string) bool {
	text := strings.ToLower(err.Error())
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}
