package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template/parse"

	// Go's text/template without method calls, which would stop the linker from dropping unused methods.
	template "github.com/DataDog/datadog-agent/pkg/template/text"

	"bootagent/internal/lazyregexp"
)

// Unrendered marks where the known start of a text ends, while its template waits for a value.
const Unrendered = "\x00"

const maxRendered = 16 << 20

// Ref is a name that a template uses, such as .vars.pool.
type Ref struct{ Space, Name string }

func (r Ref) String() string { return r.Space + "." + r.Name }

// IsSecret reports whether the name is a secret's.
func (r Ref) IsSecret() bool { return r.Space == "secrets" }

// Scope gives the value of a name, if it is known by now.
type Scope func(Ref) (value any, known bool)

// compiled is a parsed template. What it may read is settled by its parse tree, before it runs.
type compiled struct {
	*template.Template
	refs []Ref
}

func isTemplate(text string) bool { return strings.Contains(text, "{{") }

func compile(text string) (*compiled, error) {
	parsed, err := template.New("").Option("missingkey=error").Funcs(functions()).Parse(text)
	if err != nil {
		return nil, fmt.Errorf("invalid template%s", templateReason(err, text, false))
	}
	if len(parsed.Templates()) > 1 {
		return nil, errors.New("define and block are not supported; use a var")
	}
	var inspector inspector
	inspector.visit(parsed.Root, true)
	return &compiled{Template: parsed, refs: inspector.refs}, inspector.err
}

func (c *compiled) isSecret() bool { return slices.ContainsFunc(c.refs, Ref.IsSecret) }

// isOneAction reports whether the template is {{ … }} and nothing else.
func (c *compiled) isOneAction() bool {
	return len(c.Root.Nodes) == 1 && c.Root.Nodes[0].Type() == parse.NodeAction
}

// knownStart is the text before the first action.
func (c *compiled) knownStart() string {
	if len(c.Root.Nodes) > 0 {
		if text, ok := c.Root.Nodes[0].(*parse.TextNode); ok {
			return string(text.Text)
		}
	}
	return ""
}

// data collects the values that the template names, and no other.
func (c *compiled) data(scope Scope) (map[string]map[string]any, bool) {
	data := map[string]map[string]any{}
	allKnown := true
	for _, ref := range c.refs {
		// No early return: asking is also how the scope learns which names are in use.
		value, known := scope(ref)
		allKnown = allKnown && known
		if data[ref.Space] == nil {
			data[ref.Space] = map[string]any{}
		}
		data[ref.Space][ref.Name] = reveal(value)
	}
	return data, allKnown
}

// render gives text, or a list or map if the template is one action that yields one.
func (c *compiled) render(data map[string]map[string]any, source string) (any, error) {
	var structured any
	c.Funcs(template.FuncMap{printFunction: func(value any) (string, error) {
		if c.isOneAction() && isStructured(value) {
			structured = value
			return "", nil
		}
		return textOf(value)
	}})
	var out boundedBuilder
	if err := c.Execute(&out, data); err != nil {
		return nil, fmt.Errorf("the template failed%s", templateReason(err, source, c.isSecret()))
	}
	if structured != nil {
		return structured, nil
	}
	return out.String(), nil
}

var templateError = lazyregexp.New(`(?s)^template: :(\d+)(?::\d+)?: (?:executing "" at <.*?>: )?(?:error calling _\w+: )?(.*)`)

// templateReason words the template engine's error. The engine may quote a value, so a template
// that names a secret gets only the position, and any advice that is our own.
func templateReason(err error, source string, secret bool) string {
	where, reason := "", err.Error()
	if match := templateError().FindStringSubmatch(reason); match != nil {
		reason = match[2]
		if strings.Contains(strings.TrimSpace(source), "\n") {
			where = " at its line " + match[1]
		}
	}
	if own, ok := errors.AsType[valueFreeError](err); ok {
		reason = own.Error()
	} else if secret {
		return where + " (the reason is withheld, since it may quote a secret)"
	}
	return where + ": " + reason
}

type boundedBuilder struct{ strings.Builder }

func (b *boundedBuilder) Write(p []byte) (int, error) {
	if b.Len()+len(p) > maxRendered {
		return 0, valueFreeError(fmt.Sprintf("the result is over the limit of %d MiB", maxRendered>>20))
	}
	return b.Builder.Write(p)
}
