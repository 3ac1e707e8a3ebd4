package config

import (
	"encoding"
	"fmt"
	"reflect"

	"bootagent/internal/secrets"
)

// Decoded is what Decode learned besides the spec.
type Decoded struct {
	// Uses are the names that the templates use.
	Uses   []Use
	Faults Faults
	// Pending is set while a template waits for a value. Its field then holds the known start of the
	// text and Unrendered if it is text, and its zero value otherwise.
	Pending bool
}

// Use is a name in a template, and where it stands.
type Use struct {
	Ref
	At Position
	// Key is the path of the key that holds the template, such as files.motd.path.
	Key string
}

// Decode fills spec, a pointer to a tagged struct (see Field), from node. Each template is rendered
// first and then converted to its field's type. The same call checks a config before its values are
// known, and renders it once they are. Messages start with path.
func Decode(node *Node, path string, spec any, scope Scope) Decoded {
	d := &decoder{scope: scope, doubtful: map[string]bool{}}
	d.decode(node, reflect.ValueOf(spec).Elem(), place{path: path})
	return d.Decoded
}

type decoder struct {
	Decoded
	scope Scope
	// doubtful holds the paths whose value is pending or wrong. Further faults on them would be noise.
	doubtful map[string]bool
}

// place is where in the spec the decoder is.
type place struct {
	path  string
	field Field
}

func (p place) key(key string) place {
	if p.path != "" && key != "" {
		p.path += "."
	}
	p.path += key
	return p
}

func (p place) item(index int) place {
	p.path += fmt.Sprintf("[%d]", index)
	return p
}

func (d *decoder) failf(at Position, p place, format string, args ...any) {
	d.doubtful[p.path] = true
	message := fmt.Sprintf(format, args...)
	if p.path != "" {
		message = p.path + ": " + message
	}
	d.Faults.Addf(at, "%s", message)
}

// decode reports whether there was a value; a template that renders empty gives none.
func (d *decoder) decode(n *Node, into reflect.Value, p place) (given bool) {
	t := into.Type()
	if t.Kind() == reflect.Pointer {
		into.Set(reflect.New(t.Elem()))
		return d.decode(n, into.Elem(), p)
	}
	if IsSpec(t) {
		return d.decodeStruct(n, into, p)
	}
	if t == reflect.TypeFor[Data]() {
		var secret bool
		data := d.renderAll(n, p, &secret)
		into.Set(reflect.ValueOf(Data{node: func() *Node { return data }, secret: secret}))
		return true
	}
	if !isLiteral(t) {
		n = d.render(n, p, t.Kind() == reflect.Bool)
	}
	switch {
	case t.Kind() == reflect.Slice && !IsScalar(t):
		d.decodeList(n, into, p)
	case t.Kind() == reflect.Map:
		d.decodeMap(n, into, p)
	case n.rendered && n.Kind == Scalar && n.Text == "" && p.isItem():
		return false
	default:
		d.decodeScalar(n, into, p)
	}
	return true
}

func (p place) isItem() bool { return p.path != "" && p.path[len(p.path)-1] == ']' }

// IsSpec reports whether a type is a struct of keys.
func IsSpec(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t != reflect.TypeFor[Data]() && !IsScalar(t)
}

// IsScalar reports whether a type is read from a single value.
func IsScalar(t reflect.Type) bool {
	if t == reflect.TypeFor[secrets.Value]() || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return true
	}
	return t.Kind() != reflect.Struct && t.Kind() != reflect.Slice && t.Kind() != reflect.Map
}

func isLiteral(t reflect.Type) bool {
	for t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t == reflect.TypeFor[Literal]()
}
