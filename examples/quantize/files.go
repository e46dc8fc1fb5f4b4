package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/quant"
)

const configFile = "config.json"

// schemeFiles are those in which a checkpoint may say that it is quantized.
var schemeFiles = []string{configFile, "hf_quant_config.json", "quantize_config.json"}

// companions match the files of tokenizers, templates, generation settings, remote code and licences.
var companions = []string{"*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt", "*.py", "LICENSE*", "NOTICE*", "additional_chat_templates/*.jinja"}

// readConfig returns the config.json of a model that is not quantized. Its values stay as they
// were spelled, so that no number is rounded.
func readConfig(dir string) (config pyjson.Object, err error) {
	for _, name := range schemeFiles {
		path := filepath.Join(dir, name)
		object, err := readUnquantized(path)
		if err != nil && (name == configFile || !errors.Is(err, fs.ErrNotExist)) {
			return nil, fault.In(err, "%s", path)
		}
		if name == configFile {
			config = object
		}
	}
	return config, nil
}

func readUnquantized(path string) (object pyjson.Object, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the file
	}
	text = pyjson.Text(text)
	if err := json.Unmarshal(text, &object); err != nil {
		return nil, fmt.Errorf("the text is not a JSON object (%w)", err)
	} else if object == nil {
		return nil, errors.New("the text is not a JSON object")
	}
	if scheme, err := quant.ParseScheme(text); err != nil {
		return nil, fmt.Errorf("the source is already quantized, or malformed (%w)", err)
	} else if scheme != nil {
		return nil, errors.New("the source is already quantized; start from its F32, F16 or BF16 original")
	}
	return object, nil
}

func writeConfig(dir string, config pyjson.Object) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(config); err != nil {
		return err
	}
	return writeSynced(filepath.Join(dir, configFile), text.Bytes())
}

// copyCompanions follows symbolic links, of which a snapshot in the cache consists.
func copyCompanions(to, from string) error {
	for _, pattern := range companions {
		names, _ := fs.Glob(os.DirFS(from), pattern) // the patterns are valid
		for _, name := range names {
			path := filepath.Join(from, name)
			info, err := os.Stat(path)
			if err == nil && !info.Mode().IsRegular() || strings.HasSuffix(name, ".index.json") || slices.Contains(schemeFiles, name) {
				continue
			}
			content, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			if err := writeSynced(filepath.Join(to, name), content); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeSynced flushes the file, so that a crash after its folder is renamed cannot leave it short.
func writeSynced(path string, content []byte) error {
	// Not MkdirAll, which would bring back a staging folder that a later run has removed.
	if err := os.Mkdir(filepath.Dir(path), 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Sync(), file.Close())
}
