package pyjson

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
)

// A Count is a whole number that may be written as 8192, 8192.0 or 8.192e3. Its
// limit keeps the product of two within an int.
type Count int

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Count) UnmarshalJSON(text []byte) error {
	value := float64(*c) // null leaves it alone
	if json.Unmarshal(text, &value) != nil || value != math.Trunc(value) || math.Abs(value) > math.MaxInt32 {
		return &json.UnmarshalTypeError{Value: fmt.Sprintf("value: %.40s", text), Type: reflect.TypeFor[int]()}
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
