// Package lazyregexp compiles a package's regular expressions when they are used. Compiling them all
// would take a tenth of the CPU time of every start, and most runs need few.
package lazyregexp

import (
	"os"
	"regexp"
	"strings"
	"sync"
)

// New is regexp.MustCompile, put off until the first call of its result.
func New(expression string) func() *regexp.Regexp {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
	if strings.HasSuffix(os.Args[0], ".test") {
		compiled() // So that a mistake shows in any test, and not on a VM.
	}
	return compiled
}
