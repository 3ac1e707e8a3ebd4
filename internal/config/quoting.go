package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"bootagent/internal/quote"
)

func toJSON(value any) (string, error) { return inline(value, ": ", "null") }

func toTOML(value any) (string, error) { return inline(value, " = ", "") }

func toEnv(value any) (string, error) {
	text, err := textOf(value)
	if err != nil {
		return "", err
	}
	return valueFree(quote.Env(text))
}

// inline writes a value on one line. JSON and TOML differ there only in the sign after a key,
// and in that TOML has no null.
func inline(value any, assign, null string) (string, error) {
	var parts []string
	switch value := value.(type) {
	case nil:
		if null == "" {
			return textOf(nil)
		}
		return null, nil
	case string:
		return valueFree(quote.String(value))
	case []any:
		for _, item := range value {
			text, err := inline(item, assign, null)
			if err != nil {
				return "", err
			}
			parts = append(parts, text)
		}
		return "[" + strings.Join(parts, ", ") + "]", nil
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			name, _ := quote.String(key) // Keys come from YAML or JSON, so they are UTF-8.
			text, err := inline(value[key], assign, null)
			if err != nil {
				return "", err
			}
			parts = append(parts, name+assign+text)
		}
		return "{" + strings.Join(parts, ", ") + "}", nil
	}
	return fmt.Sprint(value), nil
}

func valueFree(quoted string, err error) (string, error) {
	if err != nil {
		return "", valueFreeError(err.Error())
	}
	return quoted, nil
}
