package config

// render expands a scalar's template. A yes-or-no key may be decided by a secret: it cannot leak the text.
func (d *decoder) render(n *Node, p place, isBool bool) *Node {
	if n.pending {
		return d.postpone(n, p, "")
	}
	if n.Kind != Scalar || n.rendered || !isTemplate(n.Text) {
		return n
	}
	template, err := compile(n.Text)
	if err != nil {
		d.failf(n.At, p, "%v", err)
		return d.postpone(n, p, "")
	}
	for _, ref := range template.refs {
		d.Uses = append(d.Uses, Use{Ref: ref, At: n.At, Key: p.path})
	}
	if template.isSecret() && !p.field.Secret && !isBool {
		d.failf(n.At, p, "cannot hold a secret, because others could read it there; pass the secret in a file or an environment variable")
		return d.postpone(n, p, "")
	}
	data, known := template.data(d.scope)
	if !known {
		pending := d.postpone(n, p, template.knownStart())
		pending.secret = template.isSecret()
		return pending
	}
	value, err := template.render(data, n.Text)
	if err != nil {
		d.failf(n.At, p, "%v", err)
		return d.postpone(n, p, "")
	}
	secret := template.isSecret()
	return nodeOf(value, Node{At: n.At, Bare: template.isOneAction() && !secret, rendered: true, secret: secret})
}

// postpone stands in for a template that cannot be rendered now.
func (d *decoder) postpone(n *Node, p place, knownStart string) *Node {
	d.Pending = true
	d.doubtful[p.path] = true
	if n.pending {
		return n
	}
	return &Node{Kind: Scalar, At: n.At, Text: knownStart + Unrendered, rendered: true, pending: true}
}

// renderAll expands every template beneath n, and drops nulls and list items that render empty.
func (d *decoder) renderAll(n *Node, p place, secret *bool) *Node {
	n = d.render(n, p, false)
	*secret = *secret || n.secret
	out := *n
	out.Items, out.Entries = nil, nil
	for i, item := range n.Items {
		item = d.renderAll(item, p.item(i), secret)
		if item.Kind != Null && (item.Kind != Scalar || !item.rendered || item.Text != "") {
			out.Items = append(out.Items, item)
		}
	}
	for _, entry := range n.Entries {
		if entry.Value = d.renderAll(entry.Value, p.key(entry.Key), secret); entry.Value.Kind != Null {
			out.Entries = append(out.Entries, entry)
		}
	}
	return &out
}
