package pyjinja

import (
	"bytes"
	"encoding/json"
)

// decode converts a variable through JSON, so that it is what json.loads would make of it.
func decode(variable any, count *ValueCount) (value, error) {
	if text, ok := variable.(Literal); ok {
		return ownText(string(text)), nil
	}
	data, err := count.Marshal(variable)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decodeValue(decoder)
}

func decodeValue(decoder *json.Decoder) (value, error) {
	token, err := decoder.Token()
	switch token := token.(type) {
	case json.Number:
		return numberValue(token), err
	case string:
		return plain(token), err
	case json.Delim:
		return decodeContainer(decoder, token)
	}
	return token, err
}

func decodeContainer(decoder *json.Decoder, opening json.Delim) (value, error) {
	var items list // for an object, keys and values in turn
	for decoder.More() {
		item, err := decodeValue(decoder)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil || opening == '[' {
		return items, err
	}
	d := &dict{entries: make([]entry, 0, len(items)/2)}
	for i := 0; i < len(items); i += 2 {
		d.set(items[i], items[i+1])
	}
	return d, nil
}
