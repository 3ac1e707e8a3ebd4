package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

func (d *decoder) decodeStruct(n *Node, into reflect.Value, p place) (given bool) {
	fields := Fields(into.Type())
	short := slices.IndexFunc(fields, func(f Field) bool { return f.Short })
	if n.Kind == Scalar || n.Kind == List {
		if short < 0 {
			if !n.pending {
				d.failf(n.At, p, "must be a map, but is %s", n.Kind)
			}
			return true
		}
		n = n.Under(fields[short].Key)
	}

	for _, entry := range n.Entries {
		if !slices.ContainsFunc(fields, func(f Field) bool { return f.Key == entry.Key }) {
			d.failf(entry.At, p, "%s", unknownKey(into, entry.Key))
		}
	}
	// A mistyped key is the likely cause of a missing one, and has been reported.
	mistyped := d.doubtful[p.path]

	for _, field := range fields {
		at := p.key(field.Key)
		at.field = field
		value, target := n.Get(field.Key), into.FieldByIndex(field.index)
		switch {
		case value != nil:
			d.decode(value, target, at)
			if field.Required && isBlank(target) && !d.isDoubtful(at.path) {
				d.failf(value.At, at, "must not be empty")
			}
		case field.Required && !mistyped:
			d.failf(n.At, p, "%s is required", field.Key)
		case field.Default != "":
			d.decode(&Node{Kind: Scalar, At: n.At, Text: field.Default}, target, at)
		case IsSpec(field.Type):
			d.setDefaults(target, n.At, at)
		}
	}
	d.validate(into, &Check{decoder: d, node: n, place: p, mistyped: mistyped || slices.ContainsFunc(fields, func(f Field) bool {
		return f.Required && n.Get(f.Key) == nil
	})})
	return true
}

// setDefaults fills a nested spec that was left out.
func (d *decoder) setDefaults(into reflect.Value, at Position, p place) {
	for _, field := range Fields(into.Type()) {
		if field.Default != "" {
			d.decode(&Node{Kind: Scalar, At: at, Text: field.Default}, into.FieldByIndex(field.index), place{p.key(field.Key).path, field})
		}
	}
}

// unknownKey asks the spec what to write in place of a key that a similar format has, and otherwise suspects a typo.
func unknownKey(spec reflect.Value, key string) string {
	for _, adviser := range implementers[interface{ InPlaceOf(key string) string }](spec) {
		if advice := adviser.InPlaceOf(key); advice != "" {
			return fmt.Sprintf("unknown key %q; %s", key, advice)
		}
	}
	return Unknown("key", key, Keys(spec.Type()))
}

func (d *decoder) validate(spec reflect.Value, check *Check) {
	for _, validator := range implementers[interface{ Validate(*Check) }](spec) {
		validator.Validate(check)
	}
}

// implementers returns those that are a T, of a spec and the specs that it names inline.
// An embedded spec's method is promoted or overridden as Go has it.
func implementers[T any](spec reflect.Value) (found []T) {
	if own, ok := spec.Addr().Interface().(T); ok {
		found = append(found, own)
	}
	for i := range spec.NumField() {
		if member := spec.Type().Field(i); isInline(member) && !member.Anonymous {
			found = append(found, implementers[T](spec.Field(i))...)
		}
	}
	return found
}

func isBlank(value reflect.Value) bool {
	if text, ok := value.Interface().(interface{ IsEmpty() bool }); ok && value.Kind() == reflect.Struct {
		return text.IsEmpty()
	}
	return (value.Kind() == reflect.String || value.Kind() == reflect.Slice) && value.Len() == 0
}

// isDoubtful reports whether the value at path, or any beneath it, is pending or wrong.
func (d *decoder) isDoubtful(path string) bool {
	for doubtful := range d.doubtful {
		if rest, ok := strings.CutPrefix(doubtful, path); ok && (rest == "" || path == "" || rest[0] == '.' || rest[0] == '[') {
			return true
		}
	}
	return false
}
