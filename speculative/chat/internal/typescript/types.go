package typescript

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
)

// maxDepth bounds the nesting of schemas, and with it the indentation of every line. References
// are printed by name and never followed, so a cycle of them adds nothing.
const maxDepth = 64

// tsType is a parsed schema. Parsing comes before writing because it goes in another order, which
// decides whether a reference finds its definition.
type tsType struct {
	write       func(indent string)
	description any
	constraints []string
	// notText is true where "type" is not a string, which Python can format but not join.
	notText bool
}

func (t tsType) hasNotes() bool { return truthy(t.description) || len(t.constraints) > 0 }

func (c *converter) writeNotes(t tsType, indent string) {
	c.writeComment(t.description, indent)
	if len(t.constraints) > 0 {
		c.write(indent, "// ", strings.Join(t.constraints, ", "), "\n")
	}
}

func (c *converter) named(name string) tsType { return tsType{write: func(string) { c.write(name) }} }

func (c *converter) parse(value any) tsType {
	if anything, isBool := value.(bool); isBool {
		if anything {
			return c.named("any")
		}
		return c.named("null")
	}
	schema := as[map[string]any](c, value)
	if c.require(c.depth < maxDepth); c.failed {
		return c.named("")
	}
	c.depth++
	t := c.parseKind(schema)
	c.depth--
	t.description = schema["description"]
	return t
}

func (c *converter) parseKind(schema map[string]any) tsType {
	switch {
	case has(schema, "$ref"):
		return c.named(c.resolve(as[string](c, schema["$ref"])))
	case has(schema, "anyOf"):
		return c.parseAnyOf(schema["anyOf"])
	case has(schema, "enum"):
		return c.parseEnum(schema)
	case !has(schema, "type"):
		c.require(len(schema) == 0)
		return c.named("any")
	}
	if kinds, isList := schema["type"].([]any); isList {
		return c.parseUnion(kinds)
	}
	kind, isText := schema["type"].(string)
	t := c.named(str(schema["type"]))
	t.notText = !isText
	switch kind {
	case "object":
		o := c.parseObject(schema).requiredFirst()
		t.write = func(indent string) { c.writeObject(o, indent) }
	case "array":
		t = c.parseArray(schema["items"])
		t.constraints = constraints(schema, "maxItems", "minItems")
	case "string":
		t.constraints = constraints(schema, "maxLength", "minLength", "pattern")
	case "number", "integer":
		t = c.named("number")
		t.constraints = constraints(schema, "maximum", "minimum")
	}
	return t
}

func constraints(schema map[string]any, keys ...string) []string {
	var found []string
	for _, key := range keys {
		if has(schema, key) {
			found = append(found, key+": "+str(schema[key]))
		}
	}
	return found
}

// resolve returns the name of the interface that reference points to.
func (c *converter) resolve(reference string) string {
	if reference == "#" {
		c.refersToRoot = true
		return rootName
	}
	name := reference[strings.LastIndexByte(reference, '/')+1:]
	c.require(strings.HasPrefix(reference, "#/$defs/"))
	if truthy(as[map[string]any](c, c.definitions[name])["$self_ref"]) {
		return rootName
	}
	return name
}

func (c *converter) parseAnyOf(schemas any) tsType {
	var options []tsType
	for _, schema := range c.elements(schemas) {
		options = append(options, c.parse(schema))
	}
	return tsType{write: func(indent string) {
		for i, option := range options {
			if i > 0 {
				c.write(" | ")
			}
			c.require(!option.notText)
			option.write(indent)
		}
	}}
}

func (c *converter) parseUnion(kinds []any) tsType {
	spellings := map[string]string{
		"string": "string", "number": "number", "integer": "number", "boolean": "boolean",
		"null": "null", "object": "{}", "array": "Array<any>",
	}
	names := make([]string, len(kinds))
	for i, kind := range kinds {
		names[i] = spellings[as[string](c, kind)]
		c.require(names[i] != "")
	}
	return c.named(strings.Join(names, " | "))
}

func (c *converter) parseArray(items any) tsType {
	item := c.named("any")
	if truthy(items) {
		item = c.parse(items)
	}
	return tsType{write: func(indent string) {
		c.write("Array<")
		if item.hasNotes() {
			c.require(!item.notText)
			c.write("\n")
			c.writeNotes(item, indent+indentStep)
			c.write(indent, indentStep)
			item.write(indent + indentStep)
			c.write("\n", indent)
		} else {
			item.write(indent)
		}
		c.write(">")
	}}
}

func (c *converter) parseEnum(schema map[string]any) tsType {
	if has(schema, "type") {
		kind := c.enumKind(schema["type"])
		for _, value := range c.elements(schema["enum"]) {
			c.require(value == nil || isOfKind(value, kind))
		}
	}
	return tsType{write: func(string) {
		for i, value := range c.elements(schema["enum"]) {
			if i > 0 {
				c.write(" | ")
			}
			if text, isText := value.(string); isText {
				c.write(`"`, text, `"`)
			} else {
				c.write(str(value))
			}
		}
	}}
}

// enumKind accepts one type, alone or in a list that may also have "null".
func (c *converter) enumKind(kind any) any {
	kinds, isList := kind.([]any)
	if !isList {
		return kind
	}
	if null := slices.Index(kinds, any("null")); len(kinds) == 2 && null >= 0 {
		return kinds[1-null]
	}
	if len(kinds) == 1 {
		return kinds[0]
	}
	c.failed = true
	return nil
}

// isOfKind counts true and false as integers, as Python does.
func isOfKind(value, kind any) bool {
	_, isText := value.(string)
	_, isBool := value.(bool)
	number, isNumber := value.(json.Number)
	switch kind {
	case "string":
		return isText
	case "boolean":
		return isBool
	case "number":
		return isBool || isNumber
	case "integer":
		return isBool || isNumber && pyjinja.IsInteger(number)
	}
	return true
}
