package parser

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// jsonTypes is a set of the types of JSON Schema.
type jsonTypes int

const (
	stringType jsonTypes = 1 << iota
	integerType
	fractionType
	booleanType
	nullType
	arrayType
	objectType
	anyType = objectType<<1 - 1
)

var typesNamed = map[string]jsonTypes{
	"string": stringType, "integer": integerType, "number": integerType | fractionType,
	"boolean": booleanType, "null": nullType, "array": arrayType, "object": objectType,
}

// typesBeginning returns the types other than a string whose JSON, or Python, may begin with b.
func typesBeginning(b byte) jsonTypes {
	switch b {
	case '{':
		return objectType
	case '[':
		return arrayType
	case 't', 'f', 'T', 'F':
		return booleanType
	case 'n', 'N':
		return nullType
	case '-', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
		return integerType | fractionType
	}
	return 0
}

// typeOf returns the type of a JSON value. A number with a point or an exponent counts as a fraction.
func typeOf(value string) jsonTypes {
	switch types := typesBeginning(value[0]); {
	case types == 0:
		return stringType
	case types&integerType == 0:
		return types
	case strings.ContainsAny(value, ".eE"):
		return fractionType
	}
	return integerType
}

// A typeReader finds the types that the parts of a schema allow. Unlike package grammar it refuses
// nothing, since a tool that is not strict may have any schema. What it cannot read allows every type.
type typeReader struct {
	root any
	// referred holds the types of each reference that was followed.
	referred map[string]jsonTypes
}

// properties returns the types of those that the root names, itself or through $ref and allOf.
func (r typeReader) properties() map[string]jsonTypes {
	all, followed := map[string]jsonTypes{}, map[string]bool{}
	for parts := []any{r.root}; len(parts) > 0; parts = parts[1:] {
		keywords, _ := parts[0].(map[string]any)
		named, _ := keywords["properties"].(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(named)) {
			all[name] = cmp.Or(all[name], anyType) & r.types(named[name])
		}
		more, _ := keywords["allOf"].([]any)
		parts = append(parts, more...)
		if reference, found := keywords["$ref"].(string); found && !followed[reference] && len(followed) < maxRootReferences {
			followed[reference], parts = true, append(parts, r.resolve(reference))
		}
	}
	return all
}

// maxRootReferences bounds the work, since many references may spell one place.
const maxRootReferences = 16

func (r typeReader) types(schema any) jsonTypes {
	keywords, _ := schema.(map[string]any)
	types := anyType
	for _, keyword := range slices.Sorted(maps.Keys(keywords)) { // a cycle must be cut at the same place each time
		switch value := keywords[keyword]; keyword {
		case "type":
			types &= union(value, func(name any) jsonTypes {
				text, _ := name.(string)
				return typesNamed[text]
			})
		case "enum":
			types &= union(value, typesOfDecoded)
		case "const":
			types &= typesOfDecoded(value)
		case "anyOf", "oneOf":
			types &= union(value, r.types)
		case "allOf":
			parts, _ := value.([]any)
			for _, part := range parts {
				types &= r.types(part)
			}
		case "$ref":
			reference, _ := value.(string)
			types &= r.follow(reference)
		}
	}
	return types
}

// union takes a list or one value. If that has no type that is known, it may have any.
func union(values any, each func(any) jsonTypes) (types jsonTypes) {
	list, isList := values.([]any)
	if !isList {
		list = []any{values}
	}
	for _, value := range list {
		types |= each(value)
	}
	if types == 0 {
		return anyType
	}
	return types
}

func typesOfDecoded(value any) jsonTypes {
	data, _ := json.Marshal(value) // it came from JSON
	if types := typesBeginning(data[0]); types != 0 {
		return types
	}
	return stringType
}

// maxReferences bounds the depth of the stack.
const maxReferences = 10_000

func (r typeReader) follow(reference string) jsonTypes {
	if types, found := r.referred[reference]; found {
		return types
	} else if len(r.referred) >= maxReferences {
		return anyType
	}
	r.referred[reference] = anyType // for a reference within itself
	r.referred[reference] = r.types(r.resolve(reference))
	return r.referred[reference]
}

// resolve returns the part of the schema that a JSON pointer names through objects, or nil.
func (r typeReader) resolve(reference string) any {
	pointer, err := url.PathUnescape(reference)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		return nil
	}
	part := r.root
	for _, step := range steps[1:] {
		members, _ := part.(map[string]any)
		part = members[strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")]
	}
	return part
}
