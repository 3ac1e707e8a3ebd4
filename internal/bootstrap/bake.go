package bootstrap

import "slices"

// Baking is a step's part in an image build. A step that does not say has none.
type Baking int

const (
	// NotBaked waits for the boot.
	NotBaked Baking = iota
	// BakedIfNeeded is done only for the sake of a Baked step.
	BakedIfNeeded
	// Baked is slow at boot, and its result is the same on every VM.
	Baked
)

// Bakeable is a Step that may be done while an image is built. It need not look at its own templates
// and paths: whatever waits for a step that is not baked, such as a secret or a disk, is not baked either.
type Bakeable interface {
	Baking() Baking
}

// Unbaked is a step that would be baked but for Cause, which is a step's id or a fact's name.
type Unbaked struct{ ID, Cause string }

// Bake lists the steps for an image build to pass as Pass.Only. Their values are all constants, so no
// edge can turn up later and draw in another step.
func (g *Graph) Bake() (ids []string, left []Unbaked) {
	g.isForImage = true
	g.link()
	causes := map[*node]string{}
	for _, n := range g.nodes {
		if n.baking() != Baked {
			continue
		}
		if cause := g.keepsFromBaking(n, causes); cause != "" {
			left = append(left, Unbaked{n.id, cause})
		} else if !n.isSkipped() {
			ids = append(ids, n.id)
		}
	}
	return ids, left
}

func (n *node) baking() Baking {
	if step, ok := n.step.(Bakeable); ok {
		return step.Baking()
	} else if n.isConstant {
		return BakedIfNeeded
	}
	return NotBaked
}

func (g *Graph) keepsFromBaking(n *node, causes map[*node]string) (cause string) {
	if known, ok := causes[n]; ok {
		return known
	}
	defer func() { causes[n] = cause }()
	// A skipped step does nothing, except that a skipped disk blocks what lies on it.
	isDisk := slices.ContainsFunc(n.claims, func(c claim) bool { return c.verb == mounts })
	if n.baking() == NotBaked && (!n.isSkipped() || isDisk || n.section.Values) {
		return n.id
	}
	for _, use := range n.decoded.Uses {
		if provider := g.provider(use.Ref); provider != nil && slices.Contains(provider.section.InstanceFacts, use.Name) {
			return "." + use.String()
		}
	}
	for _, e := range n.edges {
		if cause := g.keepsFromBaking(e.to, causes); cause != "" {
			return cause
		}
	}
	return ""
}
