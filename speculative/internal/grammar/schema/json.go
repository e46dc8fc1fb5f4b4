package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// kind is a JSON type, or a union of them.
type kind uint8

const (
	kindNull kind = 1 << iota
	kindFalse
	kindTrue
	kindNumber
	kindString
	kindArray
	kindObject

	kindBoolean = kindFalse | kindTrue
	kindAny     = kindObject<<1 - 1
)

// A node is a JSON value of the schema's document. It keeps the order of members, and its place.
type node struct {
	kind     kind
	text     string  // a string's characters, or a number's spelling
	children []*node // an array's items, or an object's members
	parent   *node
	name     string // its key or index in the parent
	id       int32
	byName   map[string]*node // only in large objects
}

// fewMembers is the most members that are searched in turn, rather than through a map.
const fewMembers = 16

// member returns nil if n is not an object with that member.
func (n *node) member(name string) *node {
	if n.kind != kindObject {
		return nil
	}
	if n.byName != nil {
		return n.byName[name]
	}
	for _, child := range n.children {
		if child.name == name {
			return child
		}
	}
	return nil
}

func (n *node) add(name string, child *node) {
	child.parent, child.name = n, name
	n.children = append(n.children, child)
	switch {
	case n.byName != nil:
		n.byName[name] = child
	case n.kind == kindObject && len(n.children) > fewMembers:
		n.byName = make(map[string]*node)
		for _, child := range n.children {
			n.byName[child.name] = child
		}
	}
}

// place returns n's JSON pointer, as a URI fragment.
func (n *node) place() string {
	var names []string
	for ; n.parent != nil; n = n.parent {
		names = append(names, brief(strings.ReplaceAll(strings.ReplaceAll(n.name, "~", "~0"), "/", "~1")))
	}
	names = append(names, "#")
	slices.Reverse(names)
	return strings.Join(names, "/")
}

// brief shortens a user's text for an error message.
func brief(text string) string {
	const most = 100
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// A reader turns JSON text into nodes.
type reader struct {
	rest  string
	spare []node
	nodes int32
}

func (r *reader) newNode(k kind) *node {
	if len(r.spare) == 0 {
		r.spare = make([]node, 32)
	}
	n := &r.spare[0]
	r.spare = r.spare[1:]
	r.nodes++
	n.kind, n.id = k, r.nodes
	return n
}

func (r *reader) read(data []byte) (*node, error) {
	switch {
	case len(data) > maxBytes:
		return nil, tooComplex(&node{}, "it has more than %d bytes", maxBytes)
	case !json.Valid(data):
		return nil, fmt.Errorf("the schema is not JSON (%w)", json.Unmarshal(data, new(json.RawMessage)))
	case !utf8.Valid(data):
		return nil, errors.New("the schema is not UTF-8")
	}
	r.rest = string(data)
	root := r.newNode(0)
	return root, r.value(root, 1)
}

// peek skips whitespace and separators, which json.Valid has checked, and returns the next byte.
func (r *reader) peek() byte {
	i := 0
	for r.rest[i] <= ' ' || r.rest[i] == ',' || r.rest[i] == ':' {
		i++
	}
	r.rest = r.rest[i:]
	return r.rest[0]
}

func (r *reader) value(n *node, depth int) (err error) {
	switch r.peek() {
	case 'n':
		n.kind, r.rest = kindNull, r.rest[len("null"):]
	case 't':
		n.kind, r.rest = kindTrue, r.rest[len("true"):]
	case 'f':
		n.kind, r.rest = kindFalse, r.rest[len("false"):]
	case '"':
		n.kind = kindString
		n.text, err = r.string()
	case '[':
		n.kind = kindArray
		err = r.children(n, ']', depth)
	case '{':
		n.kind = kindObject
		err = r.children(n, '}', depth)
	default:
		rest := strings.TrimLeft(r.rest, "0123456789+-.eE")
		n.kind, n.text, r.rest = kindNumber, r.rest[:len(r.rest)-len(rest)], rest
	}
	return err
}

func (r *reader) children(n *node, end byte, depth int) (err error) {
	if depth > maxNesting {
		return tooComplex(n, "it nests more than %d arrays and objects", maxNesting)
	}
	for r.rest = r.rest[1:]; r.peek() != end; {
		var name string
		if n.kind == kindArray {
			name = strconv.Itoa(len(n.children))
		} else if name, err = r.string(); err != nil {
			return err
		} else if twin := n.member(name); twin != nil {
			return invalid(twin, "is given twice")
		}
		if r.nodes >= maxValues {
			return tooComplex(n, "the schema has more than %d JSON values", maxValues)
		}
		child := r.newNode(0)
		n.add(name, child)
		if err := r.value(child, depth+1); err != nil {
			return err
		}
	}
	r.rest = r.rest[1:]
	return nil
}

func (r *reader) string() (string, error) {
	end, escaped := 1, false
	for ; r.rest[end] != '"'; end++ {
		if r.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := r.rest[:end+1]
	r.rest = r.rest[end+1:]
	if !escaped {
		return quoted[1:end], nil
	}
	var text string
	if err := json.Unmarshal([]byte(quoted), &text); err != nil {
		return "", err
	}
	// encoding/json turns a lone surrogate into U+FFFD, which would change a name or a constant.
	spelled := strings.Count(quoted, "\ufffd") + strings.Count(strings.ToLower(quoted), `\ufffd`)
	if strings.Count(text, "\ufffd") > spelled {
		return "", fmt.Errorf("the schema's string %s has a lone surrogate", brief(quoted))
	}
	return text, nil
}
