package pin

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"bootagent/internal/lazyregexp"
)

// document is a file's bytes, and a tree whose positions point into them.
type document struct {
	text    []byte
	root    *yaml.Node
	lines   []string
	newline string
	// isQuoted is set where keys have quotes, as in JSON.
	isQuoted bool
}

const byteOrderMark = "\uFEFF"

var jsonEscape = lazyregexp.New(`\\.`)

// parseDocument leaves the root nil if the text is not YAML.
func parseDocument(text []byte) document {
	body := bytes.TrimPrefix(text, []byte(byteOrderMark))
	d := document{text: text, lines: slices.Collect(strings.Lines(string(body))), newline: "\n"}
	if len(d.lines) > 0 && strings.HasSuffix(d.lines[0], "\r\n") {
		d.newline = "\r\n"
	}
	// YAML lacks JSON's tabs and some of its escapes. What stands in for them is as long.
	if json.Valid(body) {
		body = jsonEscape().ReplaceAll(bytes.ReplaceAll(body, []byte("\t"), []byte(" ")), []byte("__"))
	}
	var parsed yaml.Node
	if loader, err := yaml.NewLoader(bytes.NewReader(body)); err == nil && loader.Load(&parsed) == nil && len(parsed.Content) > 0 {
		d.root = parsed.Content[0]
	}
	return d
}

// lineStart is the offset of a line, counted from 1.
func (d document) lineStart(line int) int {
	offset := len(d.text)
	for _, later := range d.lines[min(line-1, len(d.lines)):] {
		offset -= len(later)
	}
	return offset
}

func (d document) offset(n *yaml.Node) int {
	offset := d.lineStart(n.Line)
	for range n.Column - 1 {
		_, size := utf8.DecodeRune(d.text[offset:])
		offset += size
	}
	return offset
}

// endOfBlock is the end of the last line of a key's value, before its line break. Comments that
// follow at the key's depth belong to the next key.
func (d document) endOfBlock(key *yaml.Node) int {
	last := min(key.Line, len(d.lines))
	for i := last; i < len(d.lines); i++ {
		content := strings.TrimLeft(d.lines[i], " ")
		depth := len(d.lines[i]) - len(content) + 1
		content = strings.TrimSpace(content)
		if content != "" && (depth > key.Column || depth == key.Column && strings.ContainsAny(content[:1], "-]}")) {
			last = i + 1
		} else if content != "" && content[0] != '#' {
			break
		}
	}
	return d.lineStart(last) + len(strings.TrimRight(d.lines[last-1], "\r\n"))
}

func (d document) splice(at, length int, with string) []byte {
	return slices.Concat(d.text[:at], []byte(with), d.text[min(at+length, len(d.text)):])
}
