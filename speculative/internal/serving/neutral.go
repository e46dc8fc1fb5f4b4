package serving

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Misplaced is [Object.Only] for fields that have a meaning elsewhere. It is called last, so it passes those that have been read.
func (o Object) Misplaced(neutral map[string]string) {
	for _, name := range o.asking(neutral) {
		o.Unsupported(name, "does not belong here in this API, and would have no effect")
	}
}

// Only passes fields whose feature is missing, if they have a value that asks nothing of it. The
// map gives that value in JSON, or several with " or " between them, or nothing if there is none.
func (o Object) Only(neutral map[string]string) {
	for _, name := range o.asking(neutral) {
		if neutral[name] == "" {
			o.Unsupported(name, "is not supported")
		} else {
			o.Unsupported(name, "is supported only as %s", own(neutral[name]))
		}
	}
}

// asking reads the fields of a table, and returns in order those that lack a neutral value.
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
