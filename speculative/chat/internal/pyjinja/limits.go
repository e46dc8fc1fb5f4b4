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

// spend accounts for text that is made from other values.
func (r *run) spend(bytes int) {
	if r.room -= bytes; r.room < 0 {
		abort(ErrPrintedTooMuch)
	}
}

// maxGrowth bounds a text by the size of the variables. A template may print one of them many times, as
// gpt-oss's does with a call's name for each result.
const maxGrowth = 4

func (r *run) checkLength(bytes int) {
	if (bytes-MaxPrintedBytes)/maxGrowth > r.given {
		abort(fmt.Errorf("%w, since its template makes a text more than %d times as long as the conversation", ErrTooLong, maxGrowth))
	}
}

// maxSteps bounds the time of a rendering, which many templates let grow with the square of the
// conversation. gpt-oss's takes fewer for the most calls that its context can hold.
const maxSteps = 1 << 25

// step accounts for one iteration of a loop, or the like.
func (r *run) step() {
	if err := r.ctx.Err(); err != nil {
		abort(err)
	}
	r.work(1)
}

func (r *run) work(steps int) {
	if r.steps += steps; r.steps > maxSteps {
		abort(fmt.Errorf("%w, since its template takes more than %d steps", ErrTooLong, maxSteps))
	}
}

// pass accounts for copying or searching v.
func (r *run) pass(v value) value {
	const bytesPerStep, itemsPerStep = 1024, 8
	if s, ok := v.(str); ok {
		r.checkLength(len(s.text))
		r.work(len(s.text)/bytesPerStep + len(s.own)/itemsPerStep)
	} else if items, ok := elements(v); ok {
		r.work(len(items) / itemsPerStep)
	}
	return v
}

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
