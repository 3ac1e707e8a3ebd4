// Package values holds the steps whose results templates use: vars, secrets and the cloud's facts.
package values

import (
	"slices"
	"strings"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/source"
)

// Lookup holds the keys with which a var or a secret is read from its source.
type Lookup struct {
	Field       string        `key:"field" doc:"Takes one field of a JSON value. Dots lead into objects and lists, as in db.hosts.0."`
	AbsentIf    []string      `key:"absent_if,single" doc:"Placeholder texts, such as \"null\", that count as no value."`
	Wait        bool          `key:"wait" doc:"True waits for an absent value to appear, until the step's timeout."`
	Refresh     time.Duration `key:"refresh" doc:"How often the service reads the source again. What uses the value follows when it changes."`
	KeepNewline bool          `key:"keep_newline" doc:"True keeps the line end of a file: source that has one line, which is otherwise dropped."`
}

// shortestRefresh keeps a slip of the unit from using up an account's quota.
const shortestRefresh = time.Second

func (l Lookup) check(c *config.Check, from source.Ref) {
	c.OneOf("from", "value")
	c.OnlyWith("from", "field", "default", "absent_if", "wait", "refresh", "keep_newline")
	if l.Wait && c.Has("default") {
		c.Failf("wait", "cannot be combined with default: an absent value is either waited for or replaced")
	}
	if l.Refresh > 0 && l.Refresh < shortestRefresh {
		c.Failf("refresh", "must be at least %s", shortestRefresh)
	}
	if path, isFile := from.FilePath(); isFile && !strings.HasPrefix(path, "/") {
		c.Failf("from", "must name the file by its absolute path")
	}
}

// spellNull reads `absent_if: null` as its author means it. To YAML it is no value at all, and
// the placeholder would pass for the secret.
func spellNull(entry *config.Node) *config.Node {
	spelled := *entry
	spelled.Entries = slices.Clone(entry.Entries)
	for i, key := range spelled.Entries {
		if key.Key == "absent_if" && key.Value.Kind == config.Null {
			spelled.Entries[i].Value = &config.Node{Kind: config.Scalar, At: key.At, Text: "null"}
		}
	}
	return &spelled
}

func linkSource(links *bootstrap.Links, from source.Ref) {
	if path, isFile := from.FilePath(); isFile {
		links.Reads(config.Path(path))
	} else if from != "" && !from.IsLocal() {
		links.UsesNetwork()
	}
}
