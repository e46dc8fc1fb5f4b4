package typescript

import (
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
)

// This file treats decoded JSON as Python treats it.

func has(schema map[string]any, key string) bool {
	_, found := schema[key]
	return found
}

func sortedKeys(m map[string]any) []string { return slices.Sorted(maps.Keys(m)) }

func truthy(value any) bool {
	switch v := value.(type) {
	case bool:
		return v
	case string:
		return v != ""
	case json.Number:
		f, _ := v.Float64() // infinite on overflow
		return f != 0
	case []any:
		return len(v) > 0
	case map[string]any:
		return len(v) > 0
	}
	return false
}

// elements yields what a for loop visits, with its index, until the conversion fails.
func (c *converter) elements(value any) iter.Seq2[int, any] {
	return func(yield func(int, any) bool) {
		switch v := value.(type) {
		case string:
			visit(c, strings.SplitSeq(v, ""), yield)
		case map[string]any:
			visit(c, slices.Values(sortedKeys(v)), yield)
		default:
			visit(c, slices.Values(as[[]any](c, value)), yield)
		}
	}
}

func visit[T any](c *converter, elements iter.Seq[T], yield func(int, any) bool) {
	i := 0
	for element := range elements {
		if c.failed || !yield(i, element) {
			return
		}
		i++
	}
}

func str(value any) string {
	if text, isText := value.(string); isText {
		return text
	}
	return string(appendRepr(nil, value))
}

func appendRepr(out []byte, value any) []byte {
	switch v := value.(type) {
	case bool:
		if v {
			return append(out, "True"...)
		}
		return append(out, "False"...)
	case string:
		return pyjinja.AppendRepr(out, v)
	case json.Number:
		return append(out, strings.Replace(pyjinja.Number(v), "Infinity", "inf", 1)...)
	case []any:
		out = append(out, '[')
		for i, item := range v {
			out = appendRepr(appendComma(out, i), item)
		}
		return append(out, ']')
	case map[string]any:
		out = append(out, '{')
		for i, key := range sortedKeys(v) {
			out = appendRepr(append(pyjinja.AppendRepr(appendComma(out, i), key), ": "...), v[key])
		}
		return append(out, '}')
	}
	return append(out, "None"...)
}

func appendComma(out []byte, position int) []byte {
	if position == 0 {
		return out
	}
	return append(out, ", "...)
}
