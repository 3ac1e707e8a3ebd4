package bootstrap

import (
	"slices"
	"strings"

	"bootagent/internal/config"
	"bootagent/internal/lazyregexp"
)

// ConfigVersion is the config format that this release reads.
const ConfigVersion = "1"

// Graph is a valid config: its steps, and what each waits for.
type Graph struct {
	sections []Section
	nodes    []*node
	byID     map[string]*node
	// isForImage is set in an image build, where no disk is there to wait for.
	isForImage bool
}

// Load checks a merged config against the sections, and infers its graph. It does no I/O.
// The Graph may be run only if there is no fault.
func Load(root *config.Node, sections []Section) (*Graph, config.Faults) {
	l := loader{Graph: &Graph{sections: sections, byID: map[string]*node{}}}
	l.checkVersion(root)
	for _, entry := range root.Entries {
		l.addSection(entry)
	}
	// Decoding may append a step for facts.
	for i := 0; i < len(l.nodes); i++ {
		l.decodeOnce(l.nodes[i])
	}
	l.addImplied(root.At)
	for _, n := range l.nodes {
		l.resolveNames(n)
	}
	l.link()
	for _, n := range l.nodes {
		l.faults = append(append(l.faults, n.decoded.Faults...), n.linkFaults...)
	}
	return l.Graph, l.faults
}

type loader struct {
	*Graph
	faults config.Faults
}

func (l *loader) checkVersion(root *config.Node) {
	if version := root.Get("version"); version == nil {
		l.faults.Addf(root.At, "version is required; start the config with \"version: %s\"", ConfigVersion)
	} else if version.Text != ConfigVersion {
		l.faults.Addf(version.At, "version: this bootagent reads only version %s; correct it, or use a later release", ConfigVersion)
	}
}

func (l *loader) addSection(entry config.Entry) {
	section := l.section(entry.Key)
	switch {
	case entry.Key == "version", strings.HasPrefix(entry.Key, "x-"): // x- keys are a home for anchors.
	case section == nil || section.Facts != nil:
		l.faults.Addf(entry.At, "%s", l.unknownSection(entry.Key))
	case section.Single:
		l.addWithCompanion(section, "", entry.At, entry.Value)
	case entry.Value.Kind != config.Map && entry.Value.Kind != config.Null:
		l.faults.Addf(entry.Value.At, "%s: must be a map from names to entries, but is %s", section.Name, entry.Value.Kind)
	default:
		for _, named := range entry.Value.Entries {
			l.addEntry(section, named)
		}
	}
}

var (
	valueName = lazyregexp.New(`^[A-Za-z_]\w{0,62}$`)
	stepName  = lazyregexp.New(`^[A-Za-z0-9_][\w.-]{0,62}$`)
)

func (l *loader) addEntry(section *Section, entry config.Entry) {
	if section.Values && !valueName().MatchString(entry.Key) {
		l.faults.Addf(entry.At, "%s: a name here is used in templates, so it takes up to 63 letters, digits and _, and no digit first", section.Name)
		return
	}
	if !stepName().MatchString(entry.Key) {
		l.faults.Addf(entry.At, "%s: a name takes up to 63 letters, digits, _ . and -, and no . or - first", section.Name)
		return
	}
	value := entry.Value
	if section.Expand != nil {
		value = section.Expand(value)
	}
	l.addWithCompanion(section, entry.Key, entry.At, value)
}

func (l *loader) addWithCompanion(section *Section, name string, at config.Position, value *config.Node) {
	n := l.add(section, name, at, value)
	if companion := section.Companion; companion != nil {
		keys := append(config.Keys(companion.spec), "when", "optional", "timeout")
		n.companion = l.add(companion, name, at, value.Pick(keys...))
		n.companion.path = n.path
	}
}

func (l *loader) add(section *Section, name string, at config.Position, entry *config.Node) *node {
	n := &node{id: section.id(name), path: section.id(name), name: name, section: section, at: at, entry: entry}
	l.nodes = append(l.nodes, n)
	l.byID[n.id] = n
	return n
}

func (g *Graph) section(name string) *Section {
	if i := slices.IndexFunc(g.sections, func(s Section) bool { return s.Name == name }); i >= 0 {
		return &g.sections[i]
	}
	return nil
}

func (g *Graph) sectionNames(keep func(Section) bool, more ...string) []string {
	for _, section := range g.sections {
		if keep(section) {
			more = append(more, section.Name)
		}
	}
	return more
}

// IDs lists the steps in the config's order.
func (g *Graph) IDs() []string {
	ids := make([]string, len(g.nodes))
	for i, n := range g.nodes {
		ids[i] = n.id
	}
	return ids
}

// Peek returns a step as far as constants render it, or nil if the config lacks it or skips it.
// It is for settings that are needed before the first step starts.
func (g *Graph) Peek(id string) Step {
	if n := g.byID[id]; n != nil && !n.isSkipped() {
		return n.step
	}
	return nil
}

func (g *Graph) entryNames(section string) []string {
	var names []string
	for _, n := range g.nodes {
		if n.section.Name == section {
			names = append(names, n.name)
		}
	}
	return names
}
