// Package typescript declares tools as Kimi K2.5 and later were trained to read them. The text is
// that of Moonshot's tool_declaration_ts.py, given keys sorted at every depth. Its oddities are
// part of the format: Python's spelling of values, and the schemas on which it fails.
package typescript

import (
	"maps"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
)

// A Function is one tool.
type Function struct {
	Name, Description string
	// Parameters is a JSON Schema as encoding/json decodes it with UseNumber. It may be nil.
	Parameters map[string]any
}

// Declare returns the declarations. It returns none if a schema cannot be converted, and then all
// the tools are to be declared as JSON. Its error is for declarations that are too long.
func Declare(functions []Function) (string, error) {
	var text strings.Builder
	text.WriteString("# Tools\n\n## functions\nnamespace functions {\n")
	for _, f := range functions {
		c := converter{text: &text, definitions: map[string]any{}}
		if c.declare(f); text.Len() > pyjinja.MaxPrintedBytes {
			return "", pyjinja.ErrPrintedTooMuch
		} else if c.failed {
			return "", nil
		}
	}
	text.WriteString("}\n")
	return text.String(), nil
}

const (
	indentStep = "  "
	// rootName is the interface that {"$ref": "#"} refers to.
	rootName = "parameters"
)

// converter declares one function. A failure sticks, and makes the text meaningless.
type converter struct {
	text   *strings.Builder
	failed bool
	depth  int
	// definitions are the $defs met so far, and names their order.
	definitions  map[string]any
	names        []string
	refersToRoot bool
}

func (c *converter) require(condition bool) { c.failed = c.failed || !condition }

func (c *converter) write(parts ...string) {
	for _, part := range parts {
		if !c.failed {
			c.text.WriteString(part)
			c.require(c.text.Len() <= pyjinja.MaxPrintedBytes)
		}
	}
}

func (c *converter) declare(f Function) {
	root := c.parseObject(f.Parameters)
	// What the definitions themselves define or refer to gets no interface.
	refersToRoot, names, schemas := c.refersToRoot, c.names, maps.Clone(c.definitions)

	if refersToRoot {
		c.write("interface ", rootName, " ")
		c.writeObject(object{properties: root.properties}, "")
		c.write("\n")
	}
	for _, name := range names {
		c.writeComment(as[map[string]any](c, schemas[name])["description"], "")
		c.write("interface ", name, " ")
		c.parse(schemas[name]).write("")
		c.write("\n")
	}
	c.writeComment(f.Description, "")
	c.write("type ", f.Name, " = (_: ")
	if refersToRoot {
		c.write(rootName)
	} else {
		c.writeObject(root.requiredFirst(), "")
	}
	c.write(") => any;\n")
}

func (c *converter) writeComment(description any, indent string) {
	if !truthy(description) {
		return
	}
	for line := range strings.SplitSeq(as[string](c, description), "\n") {
		if line != "" {
			c.write(indent, "// ", line)
		}
		c.write("\n")
	}
}

// as fails the conversion if value is not a T.
func as[T any](c *converter, value any) T {
	typed, ok := value.(T)
	c.require(ok)
	return typed
}
