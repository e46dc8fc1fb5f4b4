package files

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/eaglet/eaglet/internal/fault"
)

// ErrNoTemplate reports a checkpoint without a chat template, as most base models are.
var ErrNoTemplate = errors.New("the checkpoint has no chat template")

// ReadTemplate returns a checkpoint's chat template and the path of the file that holds it.
func ReadTemplate(dir string) (source, path string, err error) {
	path = filepath.Join(dir, "chat_template.jinja")
	if source, err = ReadText(path); !errors.Is(err, fs.ErrNotExist) {
		return source, path, err
	}
	for _, name := range []string{Config, "chat_template.json"} {
		var file struct {
			Template templateField `json:"chat_template"`
		}
		path = filepath.Join(dir, name)
		if err := ReadOptionalJSON(path, &file); err != nil || file.Template != "" {
			return string(file.Template), path, err
		}
	}
	return "", "", fault.Errorf(ErrNoTemplate, "%s has no chat template", dir)
}

// templateField is a template written as a string, or as the one named "default" in a list.
type templateField string

func (f *templateField) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(f)) == nil {
		return nil
	}
	var list []struct{ Name, Template string }
	if json.Unmarshal(data, &list) != nil {
		return errors.New("chat_template is neither a string nor a list of named templates")
	}
	for _, entry := range list {
		if entry.Name == "default" {
			*f = templateField(entry.Template)
			return nil
		}
	}
	return fault.Errorf(ErrNoTemplate, "no entry of chat_template is named \"default\"")
}
