package pyjson

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strconv"
)

// ParseWhole reads a JSON number that is whole and fits 64 bits, however it is written: 8192,
// 8192.0 or 8.192e3.
func ParseWhole(text string) (value int64, ok bool) {
	if value, err := strconv.ParseInt(text, 10, 64); err == nil {
		return value, true
	}
	f, err := strconv.ParseFloat(text, 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<63
}

// A Whole is a number that [ParseWhole] reads. It refuses null.
type Whole int64

// UnmarshalJSON implements [json.Unmarshaler].
func (w *Whole) UnmarshalJSON(text []byte) error {
	value, ok := ParseWhole(string(text))
	if !ok {
		return notWhole(text)
	}
	*w = Whole(value)
	return nil
}

func notWhole(text []byte) error {
	return &json.UnmarshalTypeError{Value: fmt.Sprintf("value, %.40s", text), Type: reflect.TypeFor[int]()}
}

// A Count is a [Whole] that null leaves alone. Its limit keeps the product of two within an int.
type Count int

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Count) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	value, ok := ParseWhole(string(text))
	if !ok || value < -math.MaxInt32 || value > math.MaxInt32 {
		return notWhole(text)
	}
	*c = Count(value)
	return nil
}

// Counts is a list of whole numbers, or a single one without brackets. Nulls are left out.
type Counts []int

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Counts) UnmarshalJSON(text []byte) error {
	if text[0] != '[' && string(text) != "null" {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	var counts []*Count
	if err := json.Unmarshal(text, &counts); err != nil {
		return err
	}
	*c = nil
	for _, count := range counts {
		if count != nil {
			*c = append(*c, int(*count))
		}
	}
	return nil
}

// A Switch is a setting that is on unless the file says otherwise. It refuses null, which
// may stand for that default, but which Python takes as false.
type Switch bool

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Switch) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return &json.UnmarshalTypeError{Value: "null; write true or false", Type: reflect.TypeFor[bool]()}
	}
	return json.Unmarshal(text, (*bool)(s))
}
