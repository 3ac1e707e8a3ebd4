package values

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"bootagent/internal/cloud/absent"
)

// jsonField returns a field's string, or its JSON text if it is anything else. Null is absent.
// An error continues a sentence that starts with the source.
func jsonField(document []byte, path string) (string, error) {
	document = bytes.TrimPrefix(document, []byte("\ufeff"))
	if !json.Valid(document) {
		return "", errors.New("does not hold JSON, so it has no fields; correct it, or remove field")
	}
	raw := descend(document, path)
	if raw == nil || string(raw) == "null" {
		return "", absent.Errorf("has no field %q", path)
	}
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return text, nil
	}
	return string(raw), nil
}

// descend tries the longest key first, since keys such as tls.crt have dots of their own.
func descend(raw json.RawMessage, path string) json.RawMessage {
	children := childrenOf(raw)
	if child, found := children[path]; found {
		return child
	}
	for end := strings.LastIndex(path, "."); end >= 0; end = strings.LastIndex(path[:end], ".") {
		if child, found := children[path[:end]]; found {
			if value := descend(child, path[end+1:]); value != nil {
				return value
			}
		}
	}
	return nil
}

func childrenOf(raw json.RawMessage) map[string]json.RawMessage {
	children := map[string]json.RawMessage{}
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil {
		_ = json.Unmarshal(raw, &children) // A scalar has none.
	}
	for i, item := range items {
		children[strconv.Itoa(i)] = item
	}
	return children
}
