package config

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	template "github.com/DataDog/datadog-agent/pkg/template/text"
)

// The inspector adds these to every template.
const (
	printFunction     = "_print"
	conditionFunction = "_condition"
	roundFunction     = "_round"
)

// valueFreeError is an error that quotes no value, and so may be shown for a secret's template.
type valueFreeError string

func (e valueFreeError) Error() string { return string(e) }

func functions() template.FuncMap {
	return template.FuncMap{
		printFunction:     textOf,
		conditionFunction: condition,
		roundFunction:     roundCounter(),

		"json":       toJSON,
		"yaml":       toJSON, // JSON is YAML, and on one line it fits any indentation.
		"toml":       toTOML,
		"env":        toEnv,
		"base64":     onText(func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }),
		"fromBase64": fromBase64,
		"fromJSON":   fromJSON,
		"default":    orDefault,
		"join":       join,
		"split":      split,
		"trim":       onText(strings.TrimSpace),
		"int":        toInt,

		// Values are text, so these compare and test as text: eq .vars.count 3, not .vars.flag.
		"eq":  equal,
		"ne":  func(a, b any) bool { return !equal(a, b) },
		"not": func(value any) bool { truth, _ := template.IsTrue(condition(value)); return !truth },
	}
}

// roundCounter ends a template whose loops would run for ever without printing.
func roundCounter() func() (string, error) {
	const maxRounds = 100_000
	rounds := 0
	return func() (string, error) {
		if rounds++; rounds > maxRounds {
			return "", valueFreeError(fmt.Sprintf("its loops are over the limit of %d rounds", maxRounds))
		}
		return "", nil
	}
}

// condition makes the text "false" false. To Go's templates, any text but the empty one is true.
func condition(value any) any {
	if value == "false" {
		return false
	}
	return value
}

func isStructured(value any) bool {
	switch value.(type) {
	case []any, map[string]any:
		return true
	}
	return false
}

// textOf refuses what Go's templates would print as "<no value>" or in Go syntax.
func textOf(value any) (string, error) {
	if value == nil {
		return "", valueFreeError("a value is missing or null; give it a default")
	}
	if isStructured(value) {
		return "", valueFreeError("a list or map cannot be used as text; pass it through join or json")
	}
	return fmt.Sprint(value), nil
}

func onText(change func(string) string) func(any) (string, error) {
	return func(value any) (string, error) {
		text, err := textOf(value)
		return change(text), err
	}
}

func equal(value any, others ...any) bool {
	return slices.ContainsFunc(others, func(other any) bool { return fmt.Sprint(value) == fmt.Sprint(other) })
}

func orDefault(fallback, value any) any {
	if value == nil || value == "" {
		return fallback
	}
	return value
}

func join(separator string, list any) (string, error) {
	items, ok := list.([]any)
	if !ok {
		return "", valueFreeError("join needs a list")
	}
	texts := make([]string, len(items))
	for i, item := range items {
		var err error
		if texts[i], err = textOf(item); err != nil {
			return "", err
		}
	}
	return strings.Join(texts, separator), nil
}

func split(separator, text string) []any {
	items := []any{}
	if text != "" {
		for item := range strings.SplitSeq(text, separator) {
			items = append(items, item)
		}
	}
	return items
}

func toInt(value any) (int, error) {
	number, err := strconv.Atoi(fmt.Sprint(value))
	if err != nil {
		return 0, valueFreeError("int needs a whole number")
	}
	return number, nil
}

func fromBase64(text string) (string, error) {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(text), "="))
	if err != nil {
		return "", valueFreeError("fromBase64 was given text that is not base64")
	}
	return string(decoded), nil
}

func fromJSON(text string) (any, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if !json.Valid([]byte(text)) || decoder.Decode(&value) != nil {
		return nil, valueFreeError("fromJSON was given text that is not JSON")
	}
	return value, nil
}
