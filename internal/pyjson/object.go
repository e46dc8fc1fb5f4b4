package pyjson

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// An Object is a JSON object whose values have not been read yet. As in Python, the
// last of two equal keys counts.
type Object map[string]json.RawMessage

// Has reports whether the key is there, and not null.
func (o Object) Has(key string) bool { return o[key] != nil && string(o[key]) != "null" }

// IsNull reports whether the key is there, and null.
func (o Object) IsNull(key string) bool { return string(o[key]) == "null" }

// Only returns a copy with no other keys than these.
func (o Object) Only(keys ...string) Object {
	return o.filter(func(key string) bool { return slices.Contains(keys, key) })
}

// Without returns a copy that lacks these keys.
func (o Object) Without(keys ...string) Object {
	return o.filter(func(key string) bool { return !slices.Contains(keys, key) })
}

// WithoutNulls returns a copy that lacks the keys that are null.
func (o Object) WithoutNulls() Object { return o.filter(o.Has) }

func (o Object) filter(keep func(key string) bool) Object {
	kept := make(Object, len(o))
	for key, value := range o {
		if keep(key) {
			kept[key] = value
		}
	}
	return kept
}

// Over returns a copy in which base supplies the keys that are absent or null.
func (o Object) Over(base Object) Object {
	merged := base.Without()
	maps.Copy(merged, o.filter(func(key string) bool { return o.Has(key) || base[key] == nil }))
	return merged
}

// Text returns the object as JSON.
func (o Object) Text() json.RawMessage {
	text, _ := json.Marshal(o) // whose values were read as JSON
	return text
}

// Decode is [Unmarshal] for a struct whose keys are all in lower case. As in Python, a
// key in another case is another key.
func (o Object) Decode(v any) error {
	return Unmarshal(o.filter(func(key string) bool { return key == strings.ToLower(key) }).Text(), v)
}
