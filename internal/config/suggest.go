package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"bootagent/internal/lazyregexp"
)

// wordLike tells a mistyped name from a token that landed where a name belongs.
var wordLike = lazyregexp.New(`^(?i)([a-z]{1,18}[0-9]{0,3}([ ._/-]|$)){1,5}$`)

// Unknown describes a name that is not among the known ones, and suggests the nearest.
func Unknown(what, name string, known []string) string {
	nearest, distance := "", max(2, len(name)/3)+1
	for _, candidate := range known {
		if len(name) > 2*len(candidate)+2 {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); d < distance && d < len(candidate) {
			nearest, distance = candidate, d
		}
	}
	if nearest != "" {
		return fmt.Sprintf("unknown %s %q; did you mean %q?", what, name, nearest)
	}
	message := "unknown " + what
	if wordLike().MatchString(name) {
		message += fmt.Sprintf(" %q", name)
	}
	if len(known) > 0 && len(known) <= 24 {
		message += "; expected one of: " + strings.Join(slices.Sorted(slices.Values(known)), ", ")
	}
	return message
}
