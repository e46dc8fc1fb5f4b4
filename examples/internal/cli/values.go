package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
)

// Ints parses whole numbers separated by commas or spaces, with or without brackets.
func Ints(text string) ([]int, error) {
	var values []int
	for field := range strings.FieldsFuncSeq(strings.Trim(text, "[] \t\r\n"), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		value, err := strconv.Atoi(field)
		if err != nil {
			return nil, fmt.Errorf("%q is not a whole number", field)
		}
		values = append(values, value)
	}
	if len(values) == 0 {
		return nil, errors.New("the list is empty")
	}
	return values, nil
}

var byteUnits = map[string]float64{
	"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
}

// Bytes reads a size such as 500000, 1.5GB or 512MiB.
func Bytes(text string) (int64, error) {
	number := strings.TrimRightFunc(text, unicode.IsLetter)
	unit, known := byteUnits[strings.ToLower(text[len(number):])]
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || !known || value < 0 || value*unit >= math.MaxInt64 {
		return 0, errors.New("that is not a size such as 500000, 1.5GB or 512MiB")
	}
	return int64(math.Ceil(value * unit)), nil
}
