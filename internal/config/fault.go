package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Position is a place in a config file.
type Position struct {
	File         string
	Line, Column int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Fault is one mistake in a config. Its message never quotes a value, which may be a pasted token.
type Fault struct {
	Position
	Message string
}

// Faults is every mistake found, so that one round of editing can fix them all.
type Faults []Fault

// Addf records a fault.
func (f *Faults) Addf(at Position, format string, args ...any) {
	*f = append(*f, Fault{Position: at, Message: fmt.Sprintf(format, args...)})
}

// Err returns the faults in file order and without repeats, or nil if there is none.
func (f Faults) Err() error {
	if len(f) == 0 {
		return nil
	}
	sorted := slices.SortedFunc(slices.Values(f), func(a, b Fault) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, a.Column-b.Column, cmp.Compare(a.Message, b.Message))
	})
	return Faults(slices.Compact(sorted))
}

func (f Faults) Error() string {
	lines := make([]string, len(f))
	for i, fault := range f {
		lines[i] = fault.String() + ": " + fault.Message
	}
	return strings.Join(lines, "\n")
}
