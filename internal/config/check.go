package config

import (
	"slices"
	"strings"
)

// Check is given to a spec's method Validate(*Check), for rules that span keys. That method runs
// before templates have their values and again after, so it can simply state its rules: a fault on
// a key that is still pending, or already wrong, is dropped. A key may be a path, as in extract.to.
type Check struct {
	decoder *decoder
	node    *Node
	place   place
	// mistyped is set when a key is unknown or a required one is missing.
	mistyped bool
}

// Has reports whether the key was given.
func (c *Check) Has(key string) bool { return c.find(key) != nil }

// Known reports whether the keys' values are final and valid.
func (c *Check) Known(keys ...string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return c.decoder.isDoubtful(c.place.key(key).path) })
}

// Failf reports a fault in a key's value, or with "" in the spec as a whole. It must not quote a value.
func (c *Check) Failf(key, format string, args ...any) {
	node := c.find(key)
	if node == nil && c.mistyped || !c.Known(key) {
		return
	}
	if node == nil {
		node = c.node
	}
	c.decoder.failf(node.At, c.place.key(key), format, args...)
}

// OneOf requires exactly one of the keys.
func (c *Check) OneOf(keys ...string) {
	if !slices.ContainsFunc(keys, c.Has) && !c.mistyped {
		c.decoder.failf(c.node.At, c.place, "needs one of: %s", strings.Join(keys, ", "))
	}
	c.AtMostOne(keys...)
}

// AtMostOne refuses more than one of the keys.
func (c *Check) AtMostOne(keys ...string) {
	given := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !c.Has(key) })
	if len(given) > 1 {
		c.decoder.failf(c.find(given[1]).At, c.place, "%s cannot be combined; keep one", strings.Join(given, " and "))
	}
}

// OnlyWith refuses each of the keys unless other is given too.
func (c *Check) OnlyWith(other string, keys ...string) {
	for _, key := range keys {
		if c.Has(key) && !c.Has(other) && !c.mistyped {
			c.decoder.failf(c.find(key).At, c.place.key(key), "has no effect without %s", other)
		}
	}
}

func (c *Check) find(key string) *Node {
	node := c.node
	for part := range strings.SplitSeq(key, ".") {
		node = node.Get(part)
	}
	return node
}
