package bootstrap

import (
	"slices"

	"bootagent/internal/config"
)

// Outline is what the graph knows of a step, for commands that explain a config and do not apply it.
type Outline struct {
	ID    string
	Step  Step
	Needs []string
	// Uses are the names in its templates, and in those of the values that they name.
	Uses []config.Ref
	// Makes are the paths that it makes, except those on a managed disk.
	Makes []string
	// ChangesBefore are the nearest steps before it that a dry run found something to change in, accounts aside.
	ChangesBefore []string

	IsValue, IsConstant, IsOptional, IsSkipped, UsesNetwork bool
	// IsRendered is false while one of its templates lacks a value.
	IsRendered bool
}

// Outlines describes every step, in the config's order. It must not be called during a pass.
func (g *Graph) Outlines() []Outline {
	outlines := make([]Outline, len(g.nodes))
	for i, n := range g.nodes {
		outlines[i] = Outline{
			ID: n.id, Step: n.step, Needs: n.needs(), Uses: n.uses(map[*node]bool{}), ChangesBefore: n.changesBefore(edge.bringsMoreThanAnOwner),
			IsValue: n.section.Values || n.section.Facts != nil, IsConstant: n.isConstant, IsOptional: n.common.Optional,
			IsSkipped: n.isSkipped(), IsRendered: !n.decoded.Pending && len(n.decoded.Faults) == 0,
		}
		for _, c := range n.claims {
			_, pending := c.knownStart()
			if c.verb.makesPath() && !pending && !g.MightMount(c.target) {
				outlines[i].Makes = append(outlines[i].Makes, c.target)
			}
			outlines[i].UsesNetwork = outlines[i].UsesNetwork || c.verb.usesName() && c.target == string(Network)
		}
	}
	return outlines
}

func (n *node) uses(seen map[*node]bool) (refs []config.Ref) {
	if seen[n] {
		return nil
	}
	seen[n] = true
	for _, use := range n.decoded.Uses {
		refs = append(refs, use.Ref)
	}
	for _, value := range n.values {
		refs = slices.Concat(refs, value.uses(seen))
	}
	return refs
}
