package typescript

import (
	"encoding/json"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
)

type object struct {
	properties []property
	// others is the type of additional properties, if the schema gives one.
	others *tsType
}

type property struct {
	tsType
	name         string
	optional     bool
	defaultValue any
}

func (c *converter) parseObject(schema map[string]any) object {
	if truthy(schema["$defs"]) {
		definitions := as[map[string]any](c, schema["$defs"])
		for _, name := range sortedKeys(definitions) {
			if _, known := c.definitions[name]; !known {
				c.names = append(c.names, name)
			}
			c.definitions[name] = definitions[name]
		}
	}
	o := object{others: c.parseOthers(schema["additionalProperties"])}
	if !has(schema, "properties") {
		return o
	}
	properties, required := as[map[string]any](c, schema["properties"]), c.requiredNames(schema)
	for _, name := range sortedKeys(properties) {
		details, _ := properties[name].(map[string]any)
		o.properties = append(o.properties, property{c.parse(properties[name]), name, !required[name], details["default"]})
	}
	return o
}

func (c *converter) parseOthers(schema any) *tsType {
	switch schema := schema.(type) {
	case nil:
		return nil
	case bool:
		if schema {
			return new(c.named("any"))
		}
		return new(c.named("never"))
	case map[string]any:
		return new(c.parse(schema))
	}
	return &tsType{write: func(string) { c.failed = true }}
}

func (c *converter) requiredNames(schema map[string]any) map[string]bool {
	if !has(schema, "required") {
		return nil
	}
	names := map[string]bool{}
	for _, name := range c.elements(schema["required"]) {
		switch name := name.(type) {
		case string:
			names[name] = true
		case []any, map[string]any:
			c.failed = true
		}
	}
	return names
}

func (o object) requiredFirst() object {
	required := slices.DeleteFunc(slices.Clone(o.properties), func(p property) bool { return p.optional })
	optional := slices.DeleteFunc(slices.Clone(o.properties), func(p property) bool { return !p.optional })
	return object{append(required, optional...), o.others}
}

func (c *converter) writeObject(o object, indent string) {
	if len(o.properties) == 0 && o.others == nil {
		c.write("{}")
		return
	}
	separator, inner := "{\n", indent+indentStep
	for _, p := range o.properties {
		c.write(separator)
		c.writeProperty(p, inner)
		separator = ",\n"
	}
	if o.others != nil {
		c.write(separator, inner, "[k: string]: ")
		o.others.write(inner)
	}
	c.write("\n", indent, "}")
}

func (c *converter) writeProperty(p property, indent string) {
	c.writeNotes(p.tsType, indent)
	switch p.defaultValue.(type) {
	case nil:
	case bool, json.Number:
		c.write(indent, "// Default: ", str(p.defaultValue), "\n")
	default:
		text, err := pyjinja.Dumps(p.defaultValue)
		c.require(err == nil)
		c.write(indent, "// Default: ", text, "\n")
	}
	c.write(indent, p.name)
	if p.optional {
		c.write("?")
	}
	c.write(": ")
	p.write(indent)
}
