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

// processorFiles say how images are prepared. The second counts only without the first.
var processorFiles = []string{"preprocessor_config.json", "processor_config.json"}

// optionalFiles are fetched if the repository has them.
var optionalFiles = slices.Concat([]string{
	"generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
	"chat_template.jinja", "chat_template.json", "tiktoken.model",
}, processorFiles, quantizationFiles)

// modelFiles and outlineFiles are those that [Resolve] and [Outline] must have or know to be absent.
var (
	modelFiles   = append([]string{weightsFile, indexFile}, optionalFiles...)
	outlineFiles = append([]string{weightsFile, indexFile}, quantizationFiles...)
)

// A snapshot is what the cache knows of one commit, which may be little or nothing.
type snapshot struct {
	cache  repoCache
	commit string
}

func (s snapshot) dir() string             { return filepath.Join(s.cache.dir, "snapshots", s.commit) }
func (s snapshot) path(name string) string { return filepath.Join(s.dir(), name) }
func (s snapshot) has(name string) bool    { return isFile(s.path(name)) }

// hasNoUseFor reports whether the cached files show that a file is not needed. A cache may have no record of
// the image processor's files, and a text-only model should not wait for a lookup of them.
func (s snapshot) hasNoUseFor(name string) bool {
	if !slices.Contains(processorFiles, name) {
		return false
	}
	var config pyjson.Object
	text, err := os.ReadFile(s.path(configFile))
	return s.has(processorFiles[0]) || err == nil && json.Unmarshal(pyjson.Standard(text), &config) == nil && !config.Has("vision_config")
}

func (s snapshot) checkUsable() error {
	weights, err := s.weightFiles(s.path(indexFile), s.has(weightsFile))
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

// weightFiles returns the shards that the index names, or the name of the single file. As in package
// safetensors, an index beside that file is stale unless it names it and no shard that is gone.
func (s snapshot) weightFiles(indexPath string, hasSingle bool) ([]string, error) {
	single := []string{weightsFile}
	if !isFile(indexPath) {
		return single, nil
	}
	shards, err := readShardNames(indexPath)
	if hasSingle && (!slices.Contains(shards, weightsFile) || slices.ContainsFunc(shards, s.knownAbsent())) {
		return single, nil
	}
	return shards, err
}

func readShardNames(indexPath string) ([]string, error) {
	text, err := os.ReadFile(indexPath)
	if err != nil {
		return nil, err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(pyjson.Standard(text), &index); err != nil {
		return nil, fmt.Errorf("%s is malformed (%w)", indexPath, err)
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
