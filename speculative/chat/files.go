package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readText returns a file in UTF-8 or, after a byte-order mark, UTF-16. Errors name the file.
func readText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // neither can fail
	text := string(data)
	switch {
	case strings.HasPrefix(text, "version https://git-lfs"):
		return "", fmt.Errorf("%s: is a git-LFS pointer, not the file itself: run `git lfs pull`", path)
	case text == "":
		return "", fmt.Errorf("%s: is empty", path)
	case !utf8.ValidString(text):
		return "", fmt.Errorf("%s: is cut short or is not UTF-8", path)
	}
	return text, nil
}

// exists is also true of a file that cannot be read, so that reading it reports why.
func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// readOptionalJSON decodes a file over v, and leaves v alone when there is no such file.
// A null counts as absent.
func readOptionalJSON(path string, v any) error {
	text, err := readText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var fields map[string]json.RawMessage
	if err = json.Unmarshal(standardJSON([]byte(text)), &fields); err == nil {
		err = json.Unmarshal(withoutNulls(fields), v)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// The closing quote is optional, which keeps the search of a cut text linear.
var stringOrNotFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?|\b(?:NaN|Infinity)\b`)

// standardJSON gives each of Python's NaN and Infinity a number that is out of range, to which
// only a field that is read objects.
func standardJSON(text []byte) []byte {
	if json.Valid(text) { // which is much faster than the search
		return text
	}
	return stringOrNotFinite.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return []byte("1e999")
	})
}

// withoutNulls returns the text of an object that has been decoded.
func withoutNulls(fields map[string]json.RawMessage) []byte {
	fields = maps.Clone(fields)
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	text, _ := json.Marshal(fields)
	return text
}

// A whole is an integer however it is written: 100, 100.0 or 1e2.
type whole int

func (w *whole) UnmarshalJSON(text []byte) error {
	value := float64(*w) // null leaves it alone
	if json.Unmarshal(text, &value) != nil || value != math.Trunc(value) || math.Abs(value) > math.MaxInt32 {
		return &json.UnmarshalTypeError{Value: fmt.Sprintf("%.40s", text), Type: reflect.TypeFor[int]()}
	}
	*w = whole(value)
	return nil
}
