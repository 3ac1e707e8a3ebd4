package config

import (
	"strings"

	"go.yaml.in/yaml/v4"
)

const noBreakSpace = "this line holds no-break spaces, as text copied from a web page does; replace them with spaces"

// converter turns the parser's tree into Nodes. An alias shares its anchor's Node, so a file that
// would expand without end is measured without being expanded.
type converter struct {
	file      string
	anchors   map[*yaml.Node]converted
	faults    Faults
	overLimit bool
}

// converted is a Node and its size with all aliases expanded.
type converted struct {
	node                *Node
	values, text, depth int
}

func (c *converted) add(child converted) *Node {
	c.values += child.values
	c.text += child.text
	c.depth = max(c.depth, child.depth+1)
	return child.node
}

func (c *converter) position(y *yaml.Node) Position { return Position{c.file, y.Line, y.Column} }

func (c *converter) convert(y *yaml.Node, depth int) converted {
	out := converted{node: &Node{At: c.position(y)}, values: 1, text: len(y.Value)}
	switch {
	case c.overLimit || depth > maxDepth:
	case y.Kind == yaml.AliasNode:
		if anchored, ok := c.anchors[y.Alias]; ok {
			out = anchored
		} else {
			c.faults.Addf(out.node.At, "this alias is inside its own anchor")
		}
	case y.Style&yaml.TaggedStyle != 0 && (!strings.HasPrefix(y.Tag, "!!") || y.Tag == "!!binary"):
		c.faults.Addf(out.node.At, "YAML tags are not supported; quote a value that starts with !")
	case y.Kind == yaml.ScalarNode && y.ShortTag() != "!!null":
		out.node.Kind, out.node.Text, out.node.Bare = Scalar, y.Value, y.Style == 0
	case y.Kind == yaml.SequenceNode:
		out.node.Kind = List
		for _, item := range y.Content {
			out.node.Items = append(out.node.Items, out.add(c.convert(item, depth+1)))
		}
	case y.Kind == yaml.MappingNode:
		c.convertMap(y, &out, depth)
	}
	c.checkLimits(out, depth)
	if y.Anchor != "" {
		c.anchors[y] = out
	}
	return out
}

func (c *converter) checkLimits(out converted, depth int) {
	switch {
	case c.overLimit:
		return
	case depth+out.depth > maxDepth:
		c.faults.Addf(out.node.At, "values are nested more than %d deep; flatten them", maxDepth)
	case out.values > maxValues || out.text > maxTextSize:
		c.faults.Addf(out.node.At, "with its aliases expanded, this is over the limit of %d values or %d MiB; use fewer aliases",
			maxValues, maxTextSize>>20)
	default:
		return
	}
	c.overLimit = true
}

func (c *converter) convertMap(y *yaml.Node, out *converted, depth int) {
	node := out.node
	node.Kind = Map
	seen := map[string]Position{}
	var merged []*Node
	for i := 0; i+1 < len(y.Content); i += 2 {
		key, at := y.Content[i], c.position(y.Content[i])
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		if key.Kind == yaml.MappingNode && y.Style&yaml.FlowStyle != 0 {
			c.faults.Addf(node.At, quoteTheTemplate)
			// It stands in as a template with no value yet, so that no second fault follows.
			*node = Node{Kind: Scalar, At: node.At, Text: Unrendered, rendered: true, pending: true}
			return
		}
		value := out.add(c.convert(y.Content[i+1], depth+1))
		first, repeated := seen[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			c.faults.Addf(at, "a key must be text")
		case strings.HasPrefix(key.Value, "\u00a0"):
			c.faults.Addf(at, noBreakSpace)
		case key.ShortTag() == "!!merge" && value.Kind == List:
			merged = append(merged, value.Items...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, value)
		case repeated:
			c.faults.Addf(at, "duplicate key: line %d has it already; keep one of them", first.Line)
		default:
			seen[key.Value] = at
			node.Entries = append(node.Entries, Entry{Key: key.Value, At: at, Value: value})
		}
		if c.checkLimits(*out, depth); c.overLimit {
			return
		}
	}
	for _, other := range merged {
		if other.Kind != Map {
			c.faults.Addf(other.At, "<< merges maps, but this is %s", other.Kind)
		}
		for _, entry := range other.Entries {
			if _, ok := seen[entry.Key]; !ok {
				seen[entry.Key] = entry.At
				node.Entries = append(node.Entries, entry)
			}
		}
	}
}
