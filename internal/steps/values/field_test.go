package values

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzJSONField(f *testing.F) {
	f.Add("tls.crt", "a&b\"\\\n")
	f.Add("", `{"a": [1]}`)
	f.Add("a..0.", "null")
	f.Fuzz(func(t *testing.T, key, value string) {
		_, _ = jsonField([]byte(value), key)
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return
		}
		document, err := json.Marshal(map[string]any{"list": []any{map[string]string{key: value}}})
		require.NoError(t, err)
		got, err := jsonField(document, "list.0."+key)
		require.NoError(t, err)
		assert.Equal(t, value, got)
	})
}
