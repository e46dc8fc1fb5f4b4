package serving

import (
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A response can be hundreds of times as large as what it is made from, so it is described by
// these types and written in pieces. Any other value is left to encoding/json,
// so they must not be put inside a struct, a map or a slice.
type (
	// Members is an object.
	Members []Member
	// A Member is an alias, so that go vet lets other packages leave out the keys.
	Member = struct {
		Name  string
		Value any
	}
	// JoinedText is one string, given in parts.
	JoinedText []string

	list struct {
		length  int
		element func(i int) any
	}
)

// List returns an array that makes each element only when it is written.
func List(length int, element func(i int) any) any { return list{length, element} }

// OrNull returns nil for an empty text.
func OrNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// pieceBytes is about the most that is held before it is written.
const pieceBytes = 32 << 10

// A jsonWriter stops at its first error.
type jsonWriter struct {
	out    io.Writer
	buffer []byte
	err    error
}

// writeJSON writes value between two texts.
func writeJSON(out io.Writer, before string, value any, after string) error {
	w := jsonWriter{out: out, buffer: append(make([]byte, 0, 512), before...)}
	w.value(value)
	w.buffer = append(w.buffer, after...)
	w.flush(0)
	return w.err
}

func (w *jsonWriter) value(value any) {
	switch v := value.(type) {
	case Members:
		w.each('{', '}', len(v), func(i int) {
			w.quote(v[i].Name)
			w.buffer = append(w.buffer, ':')
			w.value(v[i].Value)
		})
	case list:
		w.each('[', ']', v.length, func(i int) { w.value(v.element(i)) })
	case JoinedText:
		w.quote(v...)
	case string:
		w.quote(v)
	case json.RawMessage:
		w.raw(v)
	case nil:
		w.buffer = append(w.buffer, "null"...)
	case int:
		w.buffer = strconv.AppendInt(w.buffer, int64(v), 10)
	default:
		w.buffer = append(w.buffer, w.marshal(v)...)
	}
}

func (w *jsonWriter) each(opening, closing byte, count int, write func(i int)) {
	w.buffer = append(w.buffer, opening)
	for i := 0; i < count && w.err == nil; i++ {
		if i > 0 {
			w.buffer = append(w.buffer, ',')
		}
		write(i)
		w.flush(pieceBytes)
	}
	w.buffer = append(w.buffer, closing)
}

// quote writes one string, given in parts.
func (w *jsonWriter) quote(parts ...string) {
	w.buffer = append(w.buffer, '"')
	for _, part := range parts {
		w.text(part)
	}
	w.buffer = append(w.buffer, '"')
}

func mayNeedEscape(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) }

// text writes valid UTF-8 as the inside of a string.
func (w *jsonWriter) text(text string) {
	for text != "" && w.err == nil {
		end := min(len(text), pieceBytes)
		for end < len(text) && !utf8.RuneStart(text[end]) {
			end++
		}
		if piece := text[:end]; strings.ContainsFunc(piece, mayNeedEscape) {
			quoted, _ := json.Marshal(piece) // a string cannot fail
			w.buffer = append(w.buffer, quoted[1:len(quoted)-1]...)
		} else {
			w.buffer = append(w.buffer, piece...)
		}
		text = text[end:]
		w.flush(pieceBytes)
	}
}

// raw writes valid JSON on one line, as an event needs it, or null for none.
func (w *jsonWriter) raw(text json.RawMessage) {
	if text == nil {
		text = json.RawMessage("null")
	}
	for _, b := range text {
		if b != '\n' && b != '\r' {
			w.buffer = append(w.buffer, b)
			w.flush(pieceBytes)
		}
		if w.err != nil {
			return
		}
	}
}

func (w *jsonWriter) marshal(value any) (data []byte) {
	if w.err == nil {
		data, w.err = json.Marshal(value)
	}
	return data
}

// flush writes the buffer if it has at least so many bytes.
func (w *jsonWriter) flush(least int) {
	if len(w.buffer) >= least && w.err == nil {
		_, w.err = w.out.Write(w.buffer)
		w.buffer = w.buffer[:0]
	}
}
