package doctor

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/lazyregexp"
	"bootagent/internal/secrets"
	"bootagent/internal/source"
)

const withheld = "[withheld]"

var (
	// A token may have been typed anywhere, so only these keys of an entry are shown, and a new key is safe.
	harmlessKey = lazyregexp.New(`^(after|when|optional|timeout|path|directory|mode|owner|user|group|groups|` +
		`device|mount|filesystem|format|sha256|sha512|extract|image|platform|pull_policy|ports|volumes|listen|state|once|refresh)$`)
	// harmlessText is a yes, a no, or a template that only names a value.
	harmlessText = lazyregexp.New(`^(true|false|\{\{ *\.\w+\.\w+ *\}\})$`)
	// urlParts are the scheme, the login, the host with the path, and the query. Unlike url.Parse it takes templates.
	urlParts = lazyregexp.New(`(?s)^(\w+://)([^?#]*@)?([^?#@]*)([?#][^@]*)?$`)
)

// withholder copies a config without its comments, and without any value that could be a secret.
type withholder struct {
	// redactor learns what was withheld, for the texts that may repeat it.
	redactor *secrets.Redactor
}

// place says what is known of the values beneath a node.
type place struct {
	// toKeys counts the levels down to an entry's own keys. It is negative beneath them.
	toKeys                          int
	isHarmless, isURL, mayBeASource bool
}

func (w withholder) config(root *config.Node, sections []bootstrap.Section) ([]byte, error) {
	copied := &yaml.Node{Kind: yaml.MappingNode}
	for _, entry := range root.Entries {
		at := place{toKeys: -1, isHarmless: entry.Key == "version"}
		if i := slices.IndexFunc(sections, func(s bootstrap.Section) bool { return s.Name == entry.Key }); i >= 0 && sections[i].Single {
			at.toKeys = 0
		} else if i >= 0 {
			at.toKeys, at.mayBeASource = 1, sections[i].Values
		}
		copied.Content = append(copied.Content, scalar(entry.Key), w.copy(entry.Value, at))
	}
	return yaml.Marshal(copied)
}

func (w withholder) copy(n *config.Node, at place) *yaml.Node {
	copied := &yaml.Node{Kind: yaml.MappingNode}
	switch n.Kind {
	case config.Null:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Value: "null"}
	case config.Scalar:
		return scalar(w.text(n.Text, at))
	case config.List:
		copied.Kind = yaml.SequenceNode
	}
	for _, item := range n.Items {
		copied.Content = append(copied.Content, w.copy(item, place{toKeys: -1, isHarmless: at.isHarmless, isURL: at.isURL}))
	}
	for _, entry := range n.Entries {
		inner := place{toKeys: at.toKeys - 1, isHarmless: at.isHarmless, mayBeASource: at.mayBeASource && (at.toKeys > 0 || entry.Key == "from")}
		if at.toKeys == 0 {
			inner.isHarmless, inner.isURL = harmlessKey().MatchString(entry.Key), entry.Key == "url" && !at.mayBeASource
		}
		if at.mayBeASource && at.toKeys == 0 { // Whatever a var or a secret is given may be the secret.
			inner.isHarmless = false
		}
		copied.Content = append(copied.Content, scalar(entry.Key), w.copy(entry.Value, inner))
	}
	return copied
}

func (w withholder) text(text string, at place) string {
	ref := source.Ref(text)
	switch {
	case at.isHarmless || harmlessText().MatchString(text):
		return text
	case at.mayBeASource && !ref.IsURL() && ref.Validate() == nil:
		return text
	}
	if parts := urlParts().FindStringSubmatch(text); parts != nil && at.isURL {
		if w.learn(parts[2] + " " + parts[4]); parts[4] != "" {
			return parts[1] + parts[3] + "?" + withheld
		}
		return parts[1] + parts[3]
	}
	w.learn(text)
	return withheld
}

// learn takes each word that is long enough to be a token, as in --token=WORD or "Bearer WORD".
func (w withholder) learn(text string) {
	const shortestToken = 12
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n=&\"',:@", r) }) {
		if len(word) >= shortestToken && !strings.HasPrefix(word, "/") && !strings.HasPrefix(word, ".") {
			w.redactor.Add(secrets.New(word))
		}
	}
}

func scalar(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }
