// Package checkpoint reads a model's folder: its JSON files, and its tensors onto a backend.
package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ConfigFile describes a model's architecture.
const ConfigFile = "config.json"

// ReadJSON decodes a file of the folder into v, and returns its text. Errors name the file.
func ReadJSON(dir, name string, v any) ([]byte, error) {
	path := filepath.Join(dir, name)
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), saved)
	if err == nil {
		err = Unmarshal(text, v)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// Unmarshal is [json.Unmarshal] with errors in the file's terms.
func Unmarshal(text []byte, v any) error {
	err := json.Unmarshal(text, v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON at line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("%s cannot be this %s", wrong.Field, wrong.Value)
	}
	return err
}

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
