package bootstrap

import (
	"slices"
	"strings"

	"bootagent/internal/config"
)

// addImplied adds the sections of settings that the config lacks and its other steps call for.
func (l *loader) addImplied(at config.Position) {
	for _, section := range l.sections {
		if section.Implied == nil || l.byID[section.Name] != nil {
			continue
		}
		if step := section.Implied(l.Graph); step != nil {
			section.decode = func(*config.Node, string, string, config.Scope) (Common, Step, config.Decoded) {
				return Common{When: true}, step, config.Decoded{}
			}
			l.decodeOnce(l.add(&section, "", at, &config.Node{Kind: config.Map, At: at}))
		}
	}
}

// MightNeed reports whether a step that is not known to be skipped needs the name.
func (g *Graph) MightNeed(name Name) bool {
	return g.hasClaim(func(c claim) bool { return c == claim{needs, string(name)} })
}

// MightProvide is MightNeed for a step that provides the name.
func (g *Graph) MightProvide(name Name) bool {
	return g.hasClaim(func(c claim) bool { return c == claim{provides, string(name)} })
}

// MightMount reports whether a step may mount a disk at the directory, or above it.
func (g *Graph) MightMount(dir string) bool {
	return g.hasClaim(func(c claim) bool {
		start, pending := c.knownStart()
		if !pending {
			start += "/"
		}
		return c.verb == mounts && strings.HasPrefix(dir+"/", start)
	})
}

func (g *Graph) hasClaim(matches func(claim) bool) bool {
	return slices.ContainsFunc(g.nodes, func(n *node) bool { return !n.isSkipped() && slices.ContainsFunc(n.claims, matches) })
}
