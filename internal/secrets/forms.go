package secrets

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
)

// parts lists the pieces in which a secret may leak: whole, line by line, and field by field.
func parts(secret string) []string {
	if len(secret) < MinLength {
		return nil
	}
	found := []string{secret}
	var document any
	if json.Unmarshal([]byte(secret), &document) == nil {
		for _, leaf := range stringsIn(document) {
			found = append(found, parts(leaf)...)
		}
	}
	for line := range strings.Lines(secret) {
		line = strings.TrimSpace(line)
		isPEMArmour := strings.HasPrefix(line, "-----") && strings.HasSuffix(line, "-----")
		if line != secret && len(line) >= MinLength && !isPEMArmour {
			found = append(found, line)
		}
	}
	return found
}

func stringsIn(document any) (found []string) {
	switch document := document.(type) {
	case string:
		return []string{document}
	case []any:
		for _, item := range document {
			found = append(found, stringsIn(item)...)
		}
	case map[string]any:
		for _, item := range document {
			found = append(found, stringsIn(item)...)
		}
	}
	return found
}

// encodings lists the ways in which programs commonly print text.
func encodings(text string) []string {
	forms := []string{
		text,
		unquoted(strconv.Quote(text)),
		jsonEscaped(text, true),
		jsonEscaped(text, false),
		url.QueryEscape(text),
		url.PathEscape(text),
		hex.EncodeToString([]byte(text)),
		strings.ToUpper(hex.EncodeToString([]byte(text))),
	}
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		forms = append(forms, encoding.EncodeToString([]byte(text)))
		// Inside longer base64, such as "user:password", the text starts at one of three offsets.
		// Keep the characters that depend on the text alone.
		for offset := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, offset), text...))
			forms = append(forms, encoded[(offset*8+5)/6:(offset+len(text))*8/6])
		}
	}
	return forms
}

func jsonEscaped(text string, escapeHTML bool) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(escapeHTML)
	_ = encoder.Encode(text) // A string always encodes.
	return unquoted(strings.TrimSuffix(out.String(), "\n"))
}

func unquoted(quoted string) string { return quoted[1 : len(quoted)-1] }
