package config

import (
	"bytes"
	"errors"
	"io"

	"go.yaml.in/yaml/v4"
)

// The limits on one config file. A thousand steps take about a tenth of MaxSize.
const (
	MaxSize  = 1 << 20
	maxDepth = 64
	// These two count each alias as what it stands for.
	maxValues   = 200_000
	maxTextSize = 16 << 20
)

// Parse reads one file, YAML or JSON, into a map. Where the syntax holds, the map comes back
// together with any faults, so that the caller can go on and find the rest.
func Parse(file string, content []byte) (*Node, Faults) {
	start := Position{File: file, Line: 1, Column: 1}
	var faults Faults
	if len(content) > MaxSize {
		faults.Addf(start, "the file is over the limit of %d MiB; move large contents into downloads", MaxSize>>20)
		return nil, faults
	}
	content, err := toUTF8(content)
	if err != nil {
		faults.Addf(start, "%v", err)
		return nil, faults
	}
	documents, err := documentsIn(jsonAsYAML(content))
	if err != nil {
		return nil, Faults{syntaxFault(file, content, err)}
	}
	if len(documents) == 0 {
		return &Node{Kind: Map, At: start}, nil
	}

	c := converter{file: file, anchors: map[*yaml.Node]converted{}}
	root := c.convert(documents[0], 0).node
	if len(documents) > 1 {
		c.faults.Addf(c.position(documents[1]), "a second document starts here; remove the --- line, or pass it as a --config of its own")
	}
	if c.overLimit {
		return nil, c.faults
	}
	if root.Kind != Map {
		c.faults.Addf(root.At, "a config is a map that starts with \"version: 1\", but this is %s", root.Kind)
		return nil, c.faults
	}
	return root, c.faults
}

// documentsIn returns the documents that are not empty.
func documentsIn(content []byte) ([]*yaml.Node, error) {
	loader, err := yaml.NewLoader(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	var documents []*yaml.Node
	for {
		var document yaml.Node
		if err := loader.Load(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && document.Content[0].ShortTag() != "!!null" {
			documents = append(documents, document.Content[0])
		}
	}
}
