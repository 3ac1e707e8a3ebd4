package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf16"

	"bootagent/internal/lazyregexp"
)

var jsonEscape = lazyregexp.New(`\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\.`)

// jsonAsYAML rewrites the corners of JSON that YAML lacks: tabs as white space, \/ and surrogate pairs.
func jsonAsYAML(content []byte) []byte {
	if !json.Valid(content) {
		return content
	}
	content = bytes.ReplaceAll(content, []byte("\t"), []byte(" "))
	return jsonEscape().ReplaceAllFunc(content, func(escape []byte) []byte {
		var high, low rune
		if _, err := fmt.Sscanf(string(escape), `\u%4x\u%4x`, &high, &low); err == nil {
			return fmt.Appendf(nil, `\U%08X`, utf16.DecodeRune(high, low))
		}
		if string(escape) == `\/` {
			return []byte("/")
		}
		return escape
	})
}
