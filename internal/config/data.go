package config

import (
	"maps"
	"slices"
	"strconv"

	"bootagent/internal/lazyregexp"
	"bootagent/internal/secrets"
)

// Data is config that passes through to another program, in whatever shape it was written.
// Its templates may name secrets only if its key is tagged secret.
type Data struct {
	// A closure, as in secrets.Value, so that no printing reaches the text.
	node   func() *Node
	secret bool
}

// IsSet reports whether the key was given.
func (d Data) IsSet() bool { return d.node != nil }

// IsSecret reports whether any part came from a secret.
func (d Data) IsSecret() bool { return d.secret }

// Text returns maps (map[string]any), lists ([]any) and strings as they were typed; nil if unset.
func (d Data) Text() any { return d.Typed(func([]string) bool { return true }) }

// Typed is as Text, but reads a bool, int64 or float64 from a scalar that was written bare, or as one
// {{ action }} over no secret. isText, which may be nil, exempts a scalar by the keys that lead to it.
func (d Data) Typed(isText func(keys []string) bool) any {
	if d.node == nil {
		return nil
	}
	return valueOf(d.node(), nil, isText)
}

// Numbers with a leading zero or an exponent stay text: they are more often ids and hashes.
var (
	integerSyntax = lazyregexp.New(`^-?(0|[1-9][0-9]*)$`)
	decimalSyntax = lazyregexp.New(`^-?(0|[1-9][0-9]*)\.[0-9]+$`)
)

func valueOf(n *Node, keys []string, isText func([]string) bool) any {
	switch n.Kind {
	case Map:
		values := make(map[string]any, len(n.Entries))
		for _, entry := range n.Entries {
			values[entry.Key] = valueOf(entry.Value, append(slices.Clip(keys), entry.Key), isText)
		}
		return values
	case List:
		values := make([]any, len(n.Items))
		for i, item := range n.Items {
			values[i] = valueOf(item, keys, isText)
		}
		return values
	}
	if !n.Bare || (isText != nil && isText(keys)) {
		return n.Text
	}
	if truth, ok := parseBool(n.Text); ok {
		return truth
	}
	if number, err := strconv.ParseInt(n.Text, 10, 64); err == nil && integerSyntax().MatchString(n.Text) {
		return number
	}
	if number, err := strconv.ParseFloat(n.Text, 64); err == nil && decimalSyntax().MatchString(n.Text) && n.Text == strconv.FormatFloat(number, 'f', -1, 64) {
		return number
	}
	return n.Text
}

// nodeOf turns what a template gave into Nodes like model.
func nodeOf(value any, model Node) *Node {
	node := model
	switch value := value.(type) {
	case nil:
		node.Kind = Null
	case []any:
		node.Kind = List
		for _, item := range value {
			node.Items = append(node.Items, nodeOf(item, model))
		}
	case map[string]any:
		node.Kind = Map
		for _, key := range slices.Sorted(maps.Keys(value)) {
			node.Entries = append(node.Entries, Entry{Key: key, At: model.At, Value: nodeOf(value[key], model)})
		}
	default:
		node.Kind = Scalar
		node.Text, _ = textOf(value) // It is neither nil nor structured.
	}
	return &node
}

// reveal opens a secret for the one place that needs its text: a template that names it.
func reveal(value any) any {
	if secret, ok := value.(secrets.Value); ok {
		return secret.Reveal()
	}
	return value
}
