package pyjinja

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// ErrTooLong reports input that is past one of the limits below.
var ErrTooLong = errors.New("the prompt is too long")

// A few bytes of JSON can take hundreds in memory, and many more once they are indented. These
// limits bound that for one rendering. Both are far above what a model's context can hold.
const (
	maxValues = 1 << 18
	// MaxPrintedBytes bounds the text that is made from JSON values, such as by tojson.
	MaxPrintedBytes = 16 << 20
)

// ErrPrintedTooMuch reports more than [MaxPrintedBytes].
var ErrPrintedTooMuch = fmt.Errorf("%w, since its tools and other JSON come to more than %d bytes when printed", ErrTooLong, MaxPrintedBytes)

// maxPieces bounds a list that is made by cutting up a text, since each piece takes some 80 bytes.
const maxPieces = 1 << 20

// with appends a piece to l.
func (l list) with(piece value) list {
	if len(l) == maxPieces {
		abort(fmt.Errorf("%w, since its template cuts a text into more than %d pieces", ErrTooLong, maxPieces))
	}
	return append(l, piece)
}

// A ValueCount adds up the JSON values of one rendering, before any is decoded.
type ValueCount int

// Marshal returns variable as JSON, unless its values make the count too high.
func (c *ValueCount) Marshal(variable any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false) // which could make a text six times as long
	if err := encoder.Encode(variable); err != nil {
		return nil, err
	}
	data := buffer.Bytes()
	// Each value but the outermost follows a comma or an opening bracket.
	*c++
	for i, quoted := 0, false; i < len(data); i++ {
		switch b := data[i]; {
		case b == '\\':
			i++
		case b == '"':
			quoted = !quoted
		case !quoted && (b == ',' || b == '[' && data[i+1] != ']' || b == '{' && data[i+1] != '}'):
			*c++
		}
	}
	if *c > maxValues {
		return nil, fmt.Errorf("%w, since its messages, tools and variables have more than %d JSON values", ErrTooLong, maxValues)
	}
	return data, nil
}
