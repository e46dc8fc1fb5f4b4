package hub

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

const (
	configFile  = "config.json"
	indexFile   = "model.safetensors.index.json"
	weightsFile = "model.safetensors"
)

// quantizationFiles hold the schemes that some checkpoints leave out of config.json.
var quantizationFiles = []string{"hf_quant_config.json", "quantize_config.json"}

// optionalFiles are fetched if the repository has them.
var optionalFiles = append([]string{
	"generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
	"chat_template.jinja", "chat_template.json", "tiktoken.model",
}, quantizationFiles...)

// A snapshot is what the cache knows of one commit, which may be little or nothing.
type snapshot struct {
	cache  repoCache
	commit string
}

func (s snapshot) dir() string             { return filepath.Join(s.cache.dir, "snapshots", s.commit) }
func (s snapshot) path(name string) string { return filepath.Join(s.dir(), name) }
func (s snapshot) has(name string) bool    { return isFile(s.path(name)) }

func (s snapshot) absencePath(name string) string {
	return filepath.Join(s.cache.dir, ".no_exist", s.commit, name)
}

// recordAbsent may fail unnoticed, since that only costs a request next time.
func (s snapshot) recordAbsent(name string) {
	if os.MkdirAll(filepath.Dir(s.absencePath(name)), 0o777) == nil {
		_ = os.WriteFile(s.absencePath(name), nil, 0o666)
	}
}

// unknownFiles returns the optional files that are neither cached nor known to
// be absent from the commit.
func (s snapshot) unknownFiles(optional []string) []string {
	listing := s.listing()
	return slices.DeleteFunc(slices.Clone(optional), func(name string) bool {
		_, listed := listing[name]
		return s.has(name) || isFile(s.absencePath(name)) || listing != nil && !listed
	})
}

// listing returns the commit's files as Python's snapshot_download saved them, or nil.
func (s snapshot) listing() map[string]struct{} {
	var tree struct {
		Version int                 `json:"format_version"`
		Files   map[string]struct{} `json:"files"`
	}
	text, err := os.ReadFile(filepath.Join(s.cache.dir, "trees", s.commit+".json"))
	if err != nil || json.Unmarshal(text, &tree) != nil || tree.Version != 1 {
		return nil
	}
	return tree.Files
}

func (s snapshot) checkUsable() error {
	weights, err := weightFiles(s.dir())
	if err != nil {
		return err
	}
	missing := slices.DeleteFunc(append([]string{configFile}, weights...), s.has)
	if len(missing) == 0 {
		return nil
	}
	const shown = 3
	if len(missing) > shown {
		missing = append(missing[:shown], fmt.Sprintf("and %d more", len(missing)-shown))
	}
	return fmt.Errorf("the cache at %s lacks %s", s.dir(), strings.Join(missing, ", "))
}

// weightFiles returns the shards that the index in dir names or, with no index,
// the name of the single file.
func weightFiles(dir string) ([]string, error) {
	indexPath := filepath.Join(dir, indexFile)
	if !isFile(indexPath) {
		return []string{weightsFile}, nil
	}
	text, err := os.ReadFile(indexPath)
	if err != nil {
		return nil, err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(pyjson.Standard(text), &index); err != nil {
		return nil, fmt.Errorf("%s is malformed: %w", indexPath, err)
	}
	shards := map[string]bool{}
	for _, name := range index.WeightMap {
		shards[path.Clean(name)] = true
	}
	names := slices.Sorted(maps.Keys(shards))
	if len(names) == 0 {
		return nil, fmt.Errorf("%s names no shards", indexPath)
	}
	for _, name := range names {
		if !isSafePath(name) || path.Ext(name) != ".safetensors" {
			return nil, fmt.Errorf("%s names %q, which is not a safetensors file in the repository", indexPath, name)
		}
	}
	return names, nil
}

// link puts a cached blob into the snapshot. Without symbolic links, as on
// Windows by default, it becomes a plain file there, at no cost in space.
func (s snapshot) link(f remoteFile) error {
	blob, name := s.cache.blobPath(f.etag), s.path(f.name)
	target, err := filepath.Rel(filepath.Dir(name), blob)
	if err != nil {
		return err
	}
	return replace(name, func(temporary string) error {
		if os.Symlink(target, temporary) == nil || os.Link(blob, temporary) == nil {
			return nil
		}
		return os.Rename(blob, temporary)
	})
}
