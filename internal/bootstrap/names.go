package bootstrap

import (
	"fmt"
	"slices"
	"strings"

	"bootagent/internal/config"
)

// provider returns the step behind a name in a template, or nil.
func (g *Graph) provider(ref config.Ref) *node {
	switch section := g.section(ref.Space); {
	case section == nil:
	case section.Values:
		return g.byID[ref.String()]
	case slices.Contains(section.Facts, ref.Name):
		return g.byID[ref.Space]
	}
	return nil
}

// lookup is the config.Scope of the values known so far.
func (g *Graph) lookup(ref config.Ref) (any, bool) {
	n := g.provider(ref)
	if n == nil || !n.hasValue {
		return nil, false
	}
	if n.section.Facts != nil {
		return n.value.(map[string]any)[ref.Name], true
	}
	return n.value, true
}

// decodeOnce decodes the constants that n uses, and then n. A cycle among them stays pending,
// and is reported when the graph is linked.
func (l *loader) decodeOnce(n *node) {
	if n.isLoaded {
		return
	}
	n.isLoaded = true
	n.decode(func(ref config.Ref) (any, bool) {
		if section := l.section(ref.Space); section != nil && section.Facts != nil && l.byID[ref.Space] == nil {
			l.add(section, "", n.at, &config.Node{Kind: config.Map})
		}
		if provider := l.provider(ref); provider != nil {
			l.decodeOnce(provider)
		}
		return l.lookup(ref)
	})
	if constant, ok := n.step.(Constant); ok && !n.decoded.Pending && len(n.decoded.Faults) == 0 && !n.isSkipped() {
		n.value, n.hasValue = constant.Constant()
		n.isConstant = n.hasValue
	}
}

// resolveNames finds the steps that n's templates and `after` name.
func (l *loader) resolveNames(n *node) {
	for _, use := range n.decoded.Uses {
		provider := l.provider(use.Ref)
		if provider == nil {
			l.faults.Addf(use.At, "%s: %s", use.Key, l.unknownRef(use.Ref))
			continue
		}
		if !slices.Contains(n.values, provider) {
			n.values = append(n.values, provider)
		}
		if n.isCondition(use) {
			n.conditions = append(n.conditions, provider)
		}
	}
	for _, id := range n.common.After {
		if other := l.byID[string(id)]; other != nil {
			n.after = append(n.after, other)
		} else if id != "" && !strings.Contains(string(id), config.Unrendered) {
			l.faults.Addf(n.entry.Get("after").At, "%s.after: %s", n.path, l.unknownStep(string(id)))
		}
	}
}

func (g *Graph) unknownSection(name string) string {
	if meant := g.sectionNames(func(s Section) bool { return slices.Contains(s.CalledElsewhere, name) }); len(meant) > 0 {
		return fmt.Sprintf("unknown section %q; here that goes under %s", name, strings.Join(meant, " or "))
	}
	return config.Unknown("section", name, g.sectionNames(func(s Section) bool { return s.Facts == nil }, "version"))
}

func (g *Graph) unknownStep(id string) string {
	for _, n := range g.nodes {
		if n.name == id {
			return "a step's id starts with its section: write " + n.id
		}
	}
	return config.Unknown("step", id, g.IDs())
}

func (l *loader) unknownRef(ref config.Ref) string {
	section := l.section(ref.Space)
	if section == nil || (!section.Values && section.Facts == nil) {
		spaces := l.sectionNames(func(s Section) bool { return s.Values || s.Facts != nil })
		return config.Unknown("group of values", ref.Space, spaces)
	}
	var known []string
	for _, name := range append(l.entryNames(ref.Space), section.Facts...) {
		if name != "" {
			known = append(known, "."+ref.Space+"."+name)
		}
	}
	if len(known) == 0 {
		return "unknown name ." + ref.String() + "; declare it under " + ref.Space
	}
	return config.Unknown("name", "."+ref.String(), known)
}
