package serving

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Misplaced is like [Object.Only], but for fields that belong to another API or another place. Call it last,
// because it accepts the fields that have already been read.
func (o Object) Misplaced(neutral map[string]string) {
	for _, name := range o.asking(neutral) {
		o.Unsupported(name, "does not belong here in this API, and would have no effect")
	}
}

// Only refuses unsupported fields, unless they have a neutral value, which is one that asks for nothing.
// The map gives each field's neutral values in JSON, joined by " or ". An empty string means that it has none.
func (o Object) Only(neutral map[string]string) {
	for _, name := range o.asking(neutral) {
		if neutral[name] == "" {
			o.Unsupported(name, "is not supported")
		} else {
			o.Unsupported(name, "is supported only as %s", own(neutral[name]))
		}
	}
}

// asking reads the fields of a table, and returns the sorted names of those whose value is not neutral.
func (o Object) asking(neutral map[string]string) (names []string) {
	for name, value := range neutral {
		if o.Has(name) && !isNeutral(o.fields[name], value) {
			names = append(names, name)
		}
		o.Ignore(name)
	}
	slices.Sort(names)
	return names
}

func isNeutral(text []byte, neutral string) bool {
	const longestNeutral = 1024 // more is not worth decoding
	var got any
	if len(text) > longestNeutral || json.Unmarshal(text, &got) != nil {
		return false
	}
	if fields, isObject := got.(map[string]any); isObject {
		maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
	}
	return slices.ContainsFunc(strings.Split(neutral, " or "), func(value string) bool {
		var want any
		return json.Unmarshal([]byte(value), &want) == nil && reflect.DeepEqual(got, want)
	})
}
