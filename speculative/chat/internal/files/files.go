// Package files reads the text files in which a checkpoint keeps its tokenizer and chat template.
package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// Config holds the tokenizer's settings, and may hold the template.
const Config = "tokenizer_config.json"

// ReadText returns a file in UTF-8 or, after a byte-order mark, UTF-16. Errors name the file.
func ReadText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fault.Plain(err)
	}
	text := string(pyjson.Text(data))
	switch {
	case strings.HasPrefix(text, "version https://git-lfs"):
		return "", fmt.Errorf("%s is a git-LFS pointer, not the file itself; run `git lfs pull`", path)
	case text == "":
		return "", fmt.Errorf("%s is empty", path)
	case !utf8.ValidString(text):
		return "", fmt.Errorf("%s is cut short or is not UTF-8", path)
	}
	return text, nil
}

// Exists is also true of a file that cannot be read, so that reading it reports why.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// ReadOptionalJSON decodes a file over v, and leaves v alone when there is no such file.
// A null counts as absent.
func ReadOptionalJSON(path string, v any) error {
	text, err := ReadText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var fields pyjson.Object
	if err = pyjson.Unmarshal(pyjson.Standard([]byte(text)), &fields); err == nil {
		err = pyjson.Unmarshal(fields.WithoutNulls().Text(), v)
	}
	if err != nil {
		return fault.In(err, "%s", path)
	}
	return nil
}
