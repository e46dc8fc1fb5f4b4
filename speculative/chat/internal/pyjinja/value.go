package pyjinja

import (
	"bytes"
	"encoding/json"

	"github.com/ardanlabs/jinja"
)

// toValue converts through JSON, because the engine's own conversion sorts keys and silently
// makes most Go types undefined.
func toValue(variable any, count *ValueCount) (jinja.Value, error) {
	data, err := count.Marshal(variable)
	if err != nil {
		return jinja.Undefined(), err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decodeValue(decoder)
}

func decodeValue(decoder *json.Decoder) (jinja.Value, error) {
	token, err := decoder.Token()
	if number, ok := token.(json.Number); ok {
		return numberValue(number), err
	}
	opening, nested := token.(json.Delim)
	if !nested {
		return jinja.FromGoValue(token), err
	}
	var items []jinja.Value // for an object, keys and values in turn
	for decoder.More() {
		item, err := decodeValue(decoder)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil || opening == '[' {
		return jinja.NewList(items), err
	}
	dict := jinja.NewDict()
	for i := 0; i < len(items); i += 2 {
		dict.AsDict().Set(items[i].AsString(), items[i+1])
	}
	return dict, nil
}
