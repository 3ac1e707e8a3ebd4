package config

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"bootagent/internal/lazyregexp"
)

// Literal is text that is never expanded as a template.
type Literal string

// Path is an absolute path. It is clean once decoded.
type Path string

// Validate checks that the path is absolute.
func (p Path) Validate() error {
	if !path.IsAbs(string(p)) {
		return errors.New("must be an absolute path")
	}
	if strings.ContainsFunc(string(p), func(r rune) bool { return r < ' ' }) {
		return errors.New("must not hold a line break or another control character")
	}
	return nil
}

// Variable is the name of an environment variable.
type Variable string

// Validate refuses what would end the name early.
func (v Variable) Validate() error {
	if v == "" || strings.ContainsAny(string(v), "= \t\r\n\x00") {
		return errors.New("must be a variable's name, with no = or space in it")
	}
	return nil
}

// Pattern is a regular expression.
type Pattern string

// Validate checks the syntax.
func (p Pattern) Validate() error {
	if _, err := regexp.Compile(string(p)); err != nil {
		return errors.New("must be a regular expression in RE2 syntax")
	}
	return nil
}

// Size is a number of bytes. Its units are binary however they are written, and empty text is zero.
type Size int64

// UnmarshalText reads the likes of 512m, 2G and 20GiB.
func (s *Size) UnmarshalText(text []byte) error {
	size, err := units.RAMInBytes(cmp.Or(string(text), "0"))
	if err != nil || size < 0 {
		return errors.New("must be a size, such as 512M or 2G")
	}
	*s = Size(size)
	return nil
}

// Mode is a file's permissions, always written in octal. Use a *Mode in a spec.
type Mode fs.FileMode

// Or returns the mode, or fallback if none was given.
func (m *Mode) Or(fallback fs.FileMode) fs.FileMode {
	if m == nil {
		return fallback
	}
	return fs.FileMode(*m)
}

var modeSyntax = lazyregexp.New(`^(?:0o?)?([0-7]{3,4})$`)

func parseMode(text string, bare bool) (Mode, error) {
	match := modeSyntax().FindStringSubmatch(text)
	if match == nil {
		return 0, errors.New(`must be an octal mode in quotes, such as "0644"`)
	}
	bits, _ := strconv.ParseUint(match[1], 8, 32)
	// Tools that read 0400 as a number write it back as 256, which is a legal but absurd mode.
	if owner, others := bits>>6&7, (bits>>3|bits)&7; bare && (others&^owner != 0 || (owner != 0 && owner&4 == 0)) {
		return 0, errors.New(`gives the owner less than others, or no right to read: another tool may have turned an octal mode into decimal; write it in quotes, such as "0400"`)
	}
	mode := fs.FileMode(bits) & fs.ModePerm
	for bit, flag := range map[uint64]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky} {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return Mode(mode), nil
}
