package pyjinja

import (
	"encoding/json"
	"strings"
)

// decode converts a variable through JSON, so that it is what json.loads would make of it.
func (r *run) decode(variable any, count *ValueCount) (value, error) {
	if text, ok := variable.(Literal); ok {
		return ownText(string(text)), nil
	}
	data, err := count.Marshal(variable)
	if err != nil {
		return nil, err
	}
	r.given += len(data)
	d := decoder(strings.ToValidUTF8(string(data), "\ufffd")) // a json.RawMessage is not checked for that
	return d.value(), nil
}

// A decoder is the rest of what encoding/json wrote, which is valid and has no white space.
// A json.Decoder also keeps the order of keys, but takes longer than all the rest of a rendering.
type decoder string

func (d *decoder) take(n int) string {
	text := string((*d)[:n])
	*d = (*d)[n:]
	return text
}

// more consumes what comes before an item, or the end of its container.
func (d *decoder) more() bool {
	switch (*d)[0] {
	case ']', '}':
		d.take(1)
		return false
	case ',':
		d.take(1)
	}
	return true
}

func (d *decoder) value() value {
	switch (*d)[0] {
	case '"':
		return d.string()
	case '[':
		var items list
		for d.take(1); d.more(); {
			items = append(items, d.value())
		}
		return items
	case '{':
		members := new(dict)
		for d.take(1); d.more(); {
			key := d.string()
			d.take(1)
			members.set(key, d.value())
		}
		return members
	}
	switch word := d.take(strings.IndexAny(string(*d), ",]}\n")); word {
	case "null":
		return nil
	case "true", "false":
		return word == "true"
	default:
		return numberValue(json.Number(word))
	}
}

func (d *decoder) string() str {
	end, escaped := 1, false
	for ; (*d)[end] != '"'; end++ {
		if (*d)[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	literal := d.take(end + 1)
	if !escaped {
		return plain(literal[1:end])
	}
	var text string
	_ = json.Unmarshal([]byte(literal), &text) // it is valid
	return plain(text)
}
