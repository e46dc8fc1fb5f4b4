package serving

import (
	"fmt"
	"math"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// TokenIDs converts the values of a field. It returns nil if one is outside the vocabulary.
func (o Object) TokenIDs(name string, values []pyjson.Whole, vocabulary int) []int {
	ids := make([]int, len(values))
	for i, value := range values {
		if value < 0 || value >= pyjson.Whole(vocabulary) {
			o.Invalid(name, "has %d; token ids are from 0 to %d", value, vocabulary-1)
			return nil
		}
		ids[i] = int(value)
	}
	return ids
}

// Integer sets into if the field is there and in range, and reports whether it did.
func (o Object) Integer(name string, low, high int, into *int) bool {
	want := fmt.Sprintf("an integer from %d to %d", low, high)
	if high == math.MaxInt {
		want = fmt.Sprintf("an integer of %d or more", low)
	}
	var value pyjson.Whole
	if !o.Read(name, want, &value) {
		return false
	}
	if value < pyjson.Whole(low) || value > pyjson.Whole(high) {
		o.Invalid(name, "is %d; it must be %s", value, own(want))
		return false
	}
	*into = int(value)
	return true
}

// Number is like Integer, but for a float.
func (o Object) Number(name string, low, high float64, into *float64) bool {
	var value float64
	if !o.Read(name, "a number", &value) {
		return false
	}
	if value < low || value > high {
		o.Invalid(name, "is %v; it must be from %v to %v", value, low, high)
		return false
	}
	*into = value
	return true
}
