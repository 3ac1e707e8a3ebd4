package config

import (
	"reflect"
	"strings"
)

func (d *decoder) decodeList(n *Node, into reflect.Value, p place) {
	items := n.Items
	switch {
	case n.Kind == List:
	case n.Kind == Scalar && (n.pending || p.field.Single || n.rendered && n.Text == ""):
		items = []*Node{n}
	default:
		d.failf(n.At, p, "must be a list, as in [a, b], but is %s", n.Kind)
	}
	into.Set(reflect.MakeSlice(into.Type(), 0, len(items)))
	for i, item := range items {
		if !isLiteral(into.Type()) && IsScalar(into.Type().Elem()) {
			item = d.render(item, p.item(i), false)
		}
		for _, part := range spliced(item) {
			value := reflect.New(into.Type().Elem()).Elem()
			if d.decode(part, value, p.item(i)) {
				into.Set(reflect.Append(into, value))
			}
		}
	}
}

// spliced returns what takes an item's place in a list of single values: all the items of a list
// that its template gave, and otherwise itself.
func spliced(item *Node) []*Node {
	if item.Kind == List && item.rendered {
		return item.Items
	}
	return []*Node{item}
}

func (d *decoder) decodeMap(n *Node, into reflect.Value, p place) {
	entries := n.Entries
	switch {
	case n.Kind == Map || n.pending:
	case n.Kind == List && p.field.Pairs:
		entries = d.pairs(n, p)
	default:
		d.failf(n.At, p, "must be a map, but is %s", n.Kind)
	}
	into.Set(reflect.MakeMapWithSize(into.Type(), len(entries)))
	for _, entry := range entries {
		key := reflect.New(into.Type().Key()).Elem()
		key.SetString(entry.Key)
		if isTemplate(entry.Key) && !entry.Value.rendered {
			d.failf(entry.At, p, "keys are not templates; only values are")
			continue
		}
		if err := validateScalar(key); err != nil {
			d.failf(entry.At, p, "this key %v", err)
			continue
		}
		value := reflect.New(into.Type().Elem()).Elem()
		d.decode(entry.Value, value, p.key(entry.Key))
		into.SetMapIndex(key, value)
	}
}

// pairs reads a list of KEY=value.
func (d *decoder) pairs(n *Node, p place) []Entry {
	var entries []Entry
	for i, item := range n.Items {
		value := *d.render(item, p.item(i), false)
		key, text, found := strings.Cut(value.Text, "=")
		switch {
		case found:
			value.Text = text
			entries = append(entries, Entry{Key: key, At: item.At, Value: &value})
		case !value.rendered || (!value.pending && value.Text != ""):
			d.failf(item.At, p.item(i), "must be KEY=value")
		}
	}
	return entries
}
