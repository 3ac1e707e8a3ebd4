package pin

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"bootagent/internal/config"
	"bootagent/internal/lazyregexp"
)

// edit splices a value into YAML or JSON text. It only tries: the caller checks the result.
func edit(text []byte, path []string, value *config.Node) []byte {
	d := parseDocument(text)
	var parent, holder *yaml.Node
	key, old := (*yaml.Node)(nil), d.root
	for _, name := range path {
		if old == nil || old.Kind != yaml.MappingNode || len(old.Content) == 0 {
			return text
		}
		parent, holder = holder, old
		key, old = find(holder, name)
	}
	d.isQuoted = holder.Content[0].Style == yaml.DoubleQuotedStyle
	switch name := path[len(path)-1]; {
	case key == nil && holder.Style&yaml.FlowStyle != 0:
		return d.addToFlow(holder, name, value)
	case key == nil:
		return d.addToBlock(parent, holder, name, value)
	case len(old.Content) > 0:
		for _, entry := range value.Entries {
			text = edit(text, append(slices.Clone(path), entry.Key), entry.Value)
		}
		return text
	}
	return d.replace(key, old, value)
}

func find(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return mapping.Content[i], mapping.Content[i+1]
		}
	}
	return nil, nil
}

// neighbour is the key that a new one should follow: the URL, or else the last.
func neighbour(mapping *yaml.Node) *yaml.Node {
	if key, _ := find(mapping, "url"); key != nil {
		return key
	}
	return mapping.Content[len(mapping.Content)-2]
}

// keyAndValue matches a key, its colon and a value of one word, which may be missing.
var keyAndValue = lazyregexp.New(`^(["']?\w+["']?[ \t]*:)(?:([ \t]*)("[^"\n]*"|'[^'\n]*'|\{[ \t]*\}|[^\s,{}#]+))?`)

func (d document) replace(key, old *yaml.Node, value *config.Node) []byte {
	if old.Kind == yaml.ScalarNode && old.Value == "" && old.Style == 0 || old.Line == key.Line {
		start := d.offset(key)
		match := keyAndValue().FindSubmatchIndex(d.text[start:])
		switch {
		case match == nil:
			return d.text
		case match[6] < 0:
			return d.splice(start+match[3], 0, " "+d.inline(value, ""))
		}
		return d.splice(start+match[6], match[7]-match[6], d.inline(value, quoteOf(old)))
	}
	quote := quoteOf(old)
	return d.splice(d.offset(old), len(old.Value)+2*len(quote), d.inline(value, quote))
}

func quoteOf(n *yaml.Node) string {
	return map[yaml.Style]string{yaml.DoubleQuotedStyle: `"`, yaml.SingleQuotedStyle: "'"}[n.Style]
}

// inline writes a value on one line.
func (d document) inline(value *config.Node, quote string) string {
	if d.isQuoted {
		quote = `"`
	}
	if value.Kind == config.Scalar {
		return quote + value.Text + quote
	}
	var pairs []string
	for _, entry := range value.Entries {
		pairs = append(pairs, d.pair(entry.Key, entry.Value))
	}
	return "{ " + strings.Join(pairs, ", ") + " }"
}

func (d document) pair(key string, value *config.Node) string {
	return d.inline(&config.Node{Kind: config.Scalar, Text: key}, "") + ": " + d.inline(value, "")
}

// addToFlow goes before a key, since the parser tells where things start and not where they end.
func (d document) addToFlow(mapping *yaml.Node, key string, value *config.Node) []byte {
	before := mapping.Content[min(slices.Index(mapping.Content, neighbour(mapping))+2, len(mapping.Content)-2)]
	at, gap := d.offset(before), " "
	if lead := string(d.text[d.lineStart(before.Line):at]); strings.TrimSpace(lead) == "" {
		gap = d.newline + lead
	}
	return d.splice(at, 0, d.pair(key, value)+","+gap)
}

func (d document) addToBlock(parent, mapping *yaml.Node, key string, value *config.Node) []byte {
	after := neighbour(mapping)
	margin := d.newline + strings.Repeat(" ", after.Column-1)
	added := margin + d.pair(key, value)
	if value.Kind == config.Map && parent != nil {
		added = margin + key + ":"
		for _, entry := range value.Entries {
			added += margin + strings.Repeat(" ", max(after.Column-parent.Content[0].Column, 1)) + d.pair(entry.Key, entry.Value)
		}
	}
	return d.splice(d.endOfBlock(after), 0, added)
}
