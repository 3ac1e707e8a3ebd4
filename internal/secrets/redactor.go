package secrets

import (
	"slices"
	"strings"
	"sync"
)

// MinLength is the shortest text that is redacted. Anything shorter turns up in ordinary output,
// where hiding it would both garble the output and give the text away.
const MinLength = 6

// Redactor is the second line of defence: it removes known secrets from text.
// The zero Redactor is ready, and safe for concurrent use.
type Redactor struct {
	mu sync.RWMutex
	// Indexed by their first bytes, so that a scan costs the same for any number of secrets.
	forms map[string][]string
}

// Add teaches the redactor a secret, in its common encodings.
func (r *Redactor) Add(v Value) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.forms == nil {
		r.forms = map[string][]string{}
	}
	for _, part := range parts(v.Reveal()) {
		for _, form := range encodings(part) {
			if len(form) >= MinLength && !slices.Contains(r.forms[form[:MinLength]], form) {
				r.forms[form[:MinLength]] = append(r.forms[form[:MinLength]], form)
			}
		}
	}
}

// Redact replaces each known secret in text. Secrets that overlap go as one, so that no tail is left.
func (r *Redactor) Redact(text string) string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var out strings.Builder
	done := 0
	for i := 0; i+MinLength <= len(text); i++ {
		for _, form := range r.forms[text[i:i+MinLength]] {
			if !strings.HasPrefix(text[i:], form) {
				continue
			}
			if i >= done {
				out.WriteString(text[done:i])
				out.WriteString(Redacted)
			}
			done = max(done, i+len(form))
		}
	}
	if done == 0 {
		return text
	}
	return out.String() + text[done:]
}
