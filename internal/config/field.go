package config

import (
	"reflect"
	"slices"
	"strings"

	"bootagent/internal/secrets"
)

// Field is a key of a spec, as its struct tags describe it:
//
//	Format string `key:"format" enum:"if-blank,never" default:"if-blank" doc:"When to make a file system."`
//
// After the name, the key tag takes the options required, short, single, pairs, secret and inline.
// An embedded struct is inline by itself. A field with no key tag is left alone.
type Field struct {
	Key, Doc, Default string
	Enum              []string
	Type              reflect.Type
	Required          bool
	// Short marks the key that a value stands for when it is given in place of the whole map.
	// With no name, it can be given only that way.
	Short bool
	// Single lets one value stand for a list of one.
	Single bool
	// Pairs lets a list of KEY=value stand for a map.
	Pairs bool
	// Secret is whether the key's templates may name a secret.
	Secret bool

	index []int
}

// Fields lists the keys of a spec's struct type.
func Fields(spec reflect.Type) []Field {
	var fields []Field
	for i := range spec.NumField() {
		member := spec.Field(i)
		tag, tagged := member.Tag.Lookup("key")
		options := strings.Split(tag, ",")
		has := func(option string) bool { return slices.Contains(options[1:], option) }
		if isInline(member) {
			for _, inner := range Fields(member.Type) {
				inner.index = append([]int{i}, inner.index...)
				fields = append(fields, inner)
			}
		} else if tagged {
			fields = append(fields, Field{
				Key: options[0], Doc: member.Tag.Get("doc"), Default: member.Tag.Get("default"), Type: member.Type,
				Enum:     strings.FieldsFunc(member.Tag.Get("enum"), func(r rune) bool { return r == ',' }),
				Required: has("required"), Short: has("short"), Single: has("single"), Pairs: has("pairs"),
				Secret: has("secret") || holdsSecrets(member.Type),
				index:  []int{i},
			})
		}
	}
	return fields
}

// Keys lists the names of a spec's keys.
func Keys(spec reflect.Type) []string {
	var keys []string
	for _, field := range Fields(spec) {
		if field.Key != "" {
			keys = append(keys, field.Key)
		}
	}
	return keys
}

func isInline(member reflect.StructField) bool {
	return member.Type.Kind() == reflect.Struct && (member.Anonymous || member.Tag.Get("key") == ",inline")
}

func holdsSecrets(t reflect.Type) bool {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t == reflect.TypeFor[secrets.Value]()
}
