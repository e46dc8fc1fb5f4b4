package safetensors

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

const (
	singleFileName = "model.safetensors"
	indexFileName  = "model.safetensors.index.json"
	maxIndexBytes  = 256 << 20
)

// findInFolder returns the index or the single file of the checkpoint in dir.
func findInFolder(dir string) (string, error) {
	for _, name := range []string{indexFileName, singleFileName} {
		path := filepath.Join(dir, name)
		// Lstat, so that a dangling link is reported under its own name.
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, err
		}
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	var hint string
	for _, file := range files {
		name := file.Name()
		switch ext := filepath.Ext(name); {
		case ext == ".safetensors":
			return "", fault.Errorf(fs.ErrNotExist, "%s does not exist, though the folder has %s", filepath.Join(dir, indexFileName), name)
		case ext == ".gguf":
			hint = fmt.Sprintf("; %s is in the GGUF format, which is not supported; use the model's safetensors release", name)
		case ext == ".pt", ext == ".pth", ext == ".bin" && strings.HasPrefix(name, "pytorch_model"):
			hint = fmt.Sprintf("; %s is a PyTorch pickle, which is not supported; convert it to safetensors", name)
		}
	}
	return "", fault.Errorf(fs.ErrNotExist, "%s does not exist, nor does %s%s", filepath.Join(dir, singleFileName), indexFileName, hint)
}

// readIndex returns the file name of each tensor, relative to the index.
func readIndex(path string) (map[string]string, error) {
	file, size, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if size > maxIndexBytes {
		return nil, fmt.Errorf("%s is too large for an index at %d bytes, and the limit is %d", path, size, maxIndexBytes)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(file, text); err != nil {
		return nil, fault.In(err, "%s", path)
	}
	weightMap, err := parseIndex(text)
	if err != nil {
		return nil, fault.In(err, "%s", path)
	}
	return weightMap, nil
}

// parseIndex ignores metadata.total_size, on whose meaning writers disagree.
func parseIndex(text []byte) (map[string]string, error) {
	text = pyjson.Text(text)
	if len(text) == 0 {
		return nil, fmt.Errorf("%w (it is empty)", ErrTruncated)
	}
	if bytes.HasPrefix(text, []byte(lfsPointer)) {
		return nil, errLFSPointer
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(text, &index); err != nil {
		return nil, fmt.Errorf("the index is malformed (%w)", err)
	}
	if len(index.WeightMap) == 0 {
		return nil, errors.New("weight_map is missing or empty, so this is not a safetensors index")
	}
	for tensor, file := range index.WeightMap {
		// A backslash is refused everywhere, so that an index means the same on every system.
		if !filepath.IsLocal(file) || strings.Contains(file, `\`) {
			return nil, fmt.Errorf("tensor %q has the shard %q, which is not a path inside the checkpoint's folder", tensor, file)
		}
		index.WeightMap[tensor] = filepath.Clean(file)
	}
	return index.WeightMap, nil
}
