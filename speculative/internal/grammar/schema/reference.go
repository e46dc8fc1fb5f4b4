package schema

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// A document is a schema's text, with what its references need.
type document struct {
	reader
	root *node
	// refAlone is set for drafts 4 to 7, which ignore the keywords beside a $ref.
	refAlone bool
	idName   string
	// These are filled in at the first reference.
	bases map[*node]*url.URL // of the schemas that start a resource
	named map[string]*node   // resources and anchors, by URI; nil where two share one
}

func readDocument(data []byte) (*document, error) {
	d := &document{idName: "$id"}
	var err error
	if d.root, err = d.read(data); err != nil {
		return nil, err
	}
	if dialect := d.root.member("$schema"); dialect != nil {
		d.refAlone = strings.Contains(dialect.text, "json-schema.org/draft-0")
		if strings.Contains(dialect.text, "json-schema.org/draft-04") {
			d.idName = "id"
		}
	} else if d.root.member("id") != nil && d.root.member("$id") == nil {
		d.idName = "id"
	}
	return d, nil
}

// index records the identifiers and anchors of the schema n and of those within it.
func (d *document) index(n *node, base *url.URL) {
	if n.kind == kindArray {
		for _, item := range n.children {
			d.index(item, base)
		}
		return
	}
	if id := n.member(d.idName); id != nil && id.kind == kindString && (!d.refAlone || n.member("$ref") == nil) {
		if uri, fragment, err := resolveURI(base, id.text); err == nil {
			if uri.String() != base.String() {
				base, d.bases[n] = uri, uri
				d.define(uri.String(), n)
			}
			if fragment != "" {
				d.define(base.String()+"#"+fragment, n)
			}
		}
	}
	for _, k := range n.children {
		switch k.name {
		case "$anchor", "$dynamicAnchor":
			d.define(base.String()+"#"+k.text, n)
		case "$defs", "definitions", "properties", "patternProperties", "dependencies", "dependentSchemas":
			for _, child := range k.children {
				d.index(child, base)
			}
		case "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "additionalProperties", "propertyNames",
			"items", "prefixItems", "additionalItems", "contains", "unevaluatedItems", "unevaluatedProperties":
			d.index(k, base)
		}
	}
}

func (d *document) define(uri string, n *node) {
	if other, ok := d.named[uri]; ok && other != n {
		n = nil
	}
	d.named[uri] = n
}

// resolveURI returns the resource that reference names, and the fragment within it.
func resolveURI(base *url.URL, reference string) (*url.URL, string, error) {
	address, fragment, _ := strings.Cut(reference, "#")
	if decoded, err := url.PathUnescape(fragment); err == nil {
		fragment = decoded
	}
	if address == "" {
		return base, fragment, nil
	}
	uri, err := base.Parse(address)
	if err == nil && len(uri.String()) > maxURI {
		err = fmt.Errorf("it has more than %d bytes", maxURI)
	}
	return uri, fragment, err
}

// resolve returns the schema that the keyword $ref names. It looks only in the document.
func (d *document) resolve(ref *node) (*node, error) {
	if ref.kind != kindString {
		return nil, invalid(ref, "must be a string")
	}
	if d.named == nil {
		base := &url.URL{Scheme: "schema", Path: "/"}
		d.bases, d.named = map[*node]*url.URL{d.root: base}, map[string]*node{base.String(): d.root}
		d.index(d.root, base)
	}
	target := ref.parent
	for d.bases[target] == nil {
		target = target.parent
	}
	uri, fragment, err := resolveURI(d.bases[target], ref.text)
	if err != nil {
		return nil, invalid(ref, "is not a URI (%s)", brief(err.Error()))
	}
	if uri != d.bases[target] {
		var local bool
		if target, local = d.named[uri.String()]; !local {
			return nil, unsupported(ref, "%q is outside the schema, and is never fetched", brief(ref.text))
		}
	}
	if pointer, ok := strings.CutPrefix(fragment, "/"); ok {
		target = follow(target, pointer)
	} else if fragment != "" {
		target = d.named[uri.String()+"#"+fragment]
	}
	if target == nil {
		return nil, invalid(ref, "must name one part of the schema, which %q does not", brief(ref.text))
	}
	return target, nil
}

// follow returns the value at a JSON pointer without its first slash, or nil.
func follow(n *node, pointer string) *node {
	for name := range strings.SplitSeq(pointer, "/") {
		if n == nil {
			break
		}
		if i, err := strconv.Atoi(name); err == nil && n.kind == kindArray && i >= 0 && i < len(n.children) {
			n = n.children[i]
		} else {
			n = n.member(strings.ReplaceAll(strings.ReplaceAll(name, "~1", "/"), "~0", "~"))
		}
	}
	return n
}
