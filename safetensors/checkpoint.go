package safetensors

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/guard"
)

// A Checkpoint is the tensors of one or more mapped files. Its methods may be
// called concurrently, except for Close.
type Checkpoint struct {
	shards  []*shard
	tensors map[string]place
}

type place struct {
	shard *shard
	entry *entry
}

// Open maps the checkpoint at path: a safetensors file, an index (a name ending
// in .json), or a folder that holds model.safetensors or model.safetensors.index.json.
// It reads the headers and touches no tensor data.
//
// If a folder has both, the index is taken to be left over from an earlier save, as
// transformers takes it, unless it rightly names model.safetensors as one of its shards.
//
// Symbolic links are followed, as a Hugging Face cache requires, but an index
// may name only paths inside its own folder. A tensor that is in a shard but
// not in the index is part of the checkpoint, as it is for transformers.
func Open(path string) (*Checkpoint, error) {
	c := new(Checkpoint)
	if err := c.load(path); err != nil {
		_ = c.Close()
		return nil, fault.Plain(err)
	}
	return c, nil
}

func (c *Checkpoint) load(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return c.loadFolder(path)
	}
	if filepath.Ext(path) != ".json" {
		return c.loadSingle(path)
	}
	weightMap, err := readIndex(path)
	if err != nil {
		return err
	}
	return c.loadSharded(path, weightMap)
}

func (c *Checkpoint) loadFolder(dir string) error {
	single, index := filepath.Join(dir, singleFileName), filepath.Join(dir, indexFileName)
	if _, err := os.Stat(single); err != nil {
		path, err := findInFolder(dir)
		if err != nil {
			return err
		}
		return c.load(path)
	}
	if weightMap, _ := readIndex(index); slices.Contains(slices.Collect(maps.Values(weightMap)), singleFileName) {
		// A shard that is cut short speaks of a broken download, not of a stale index.
		if err := c.loadSharded(index, weightMap); err == nil || errors.Is(err, ErrTruncated) {
			return err
		}
		_ = c.Close()
	}
	return c.loadSingle(single)
}

func (c *Checkpoint) loadSingle(path string) error {
	s, err := openShard(path)
	if err != nil {
		return err
	}
	c.shards = []*shard{s}
	return c.collect(len(s.entries))
}

func (c *Checkpoint) loadSharded(indexPath string, weightMap map[string]string) error {
	listed := map[string][]string{}
	for tensor, file := range weightMap {
		listed[file] = append(listed[file], tensor)
	}
	files := slices.Sorted(maps.Keys(listed))
	err := c.openShards(filepath.Dir(indexPath), files)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the shard %w, though %s names it", err, filepath.Base(indexPath))
	}
	if err != nil {
		return err
	}
	if err := c.collect(len(weightMap)); err != nil {
		return err
	}
	for i, s := range c.shards {
		if absent := slices.DeleteFunc(listed[files[i]], func(name string) bool { return c.tensors[name].shard == s }); len(absent) > 0 {
			return fmt.Errorf("%s has no tensor %q, though %s places it there", s.path, slices.Min(absent), filepath.Base(indexPath))
		}
	}
	return nil
}

// openShards parses on all cores, since a large model's headers take seconds. It returns the first file's fault.
func (c *Checkpoint) openShards(dir string, files []string) error {
	shards, faults := make([]*shard, len(files)), make([]error, len(files))
	err := guard.Each(len(files), func(i int) { shards[i], faults[i] = openShard(filepath.Join(dir, files[i])) })
	c.shards = slices.DeleteFunc(shards, func(s *shard) bool { return s == nil })
	return cmp.Or(err, cmp.Or(faults...))
}

// collect indexes the shards' tensors, given an estimate of their number.
func (c *Checkpoint) collect(expected int) error {
	c.tensors = make(map[string]place, expected)
	for _, s := range c.shards {
		for i := range s.entries {
			e := &s.entries[i]
			if other, seen := c.tensors[e.name]; seen {
				return fmt.Errorf("tensor %q is in two shards, %s and %s", e.name, other.shard.path, s.path)
			}
			c.tensors[e.name] = place{s, e}
		}
	}
	return nil
}

// Tensor returns the named tensor, and whether there is one.
func (c *Checkpoint) Tensor(name string) (Tensor, bool) {
	p, ok := c.tensors[name]
	if !ok {
		return Tensor{}, false
	}
	return p.shard.tensor(p.entry), true
}

// Names returns the names of all tensors, sorted.
func (c *Checkpoint) Names() []string {
	return slices.Sorted(maps.Keys(c.tensors))
}

// Metadata returns the strings stored in the files' headers. Where shards
// disagree about a key, the first in order of file name wins.
func (c *Checkpoint) Metadata() map[string]string {
	metadata := map[string]string{}
	for _, s := range slices.Backward(c.shards) {
		maps.Copy(metadata, s.metadata)
	}
	return metadata
}

// Check returns an error wrapping [ErrTruncated] if a file has been cut short
// since Open. It costs one system call for each file.
//
// Reading the lost part of such a file gives zeros or a memory fault, which
// [runtime/debug.SetPanicOnFault] makes recoverable. So call Check after a fault
// to learn its cause, and before trusting what was computed from the data.
func (c *Checkpoint) Check() error {
	for _, s := range c.shards {
		if err := s.check(); err != nil {
			return fault.Plain(err)
		}
	}
	return nil
}

// Evict hints that t.Data, which may be any part of a tensor's data, will not be
// read again soon, so that its pages can leave the process's resident memory.
// The data stays readable. Memory that is not the checkpoint's is left alone.
func (c *Checkpoint) Evict(t Tensor) {
	for _, s := range c.shards {
		if pages := s.pages(t.Data); pages != nil {
			dropPages(pages)
			return
		}
	}
}

// Close unmaps the files, after which no tensor's Data may be read. Closing
// again does nothing.
func (c *Checkpoint) Close() error {
	var errs []error
	for _, s := range c.shards {
		errs = append(errs, s.close())
	}
	c.shards, c.tensors = nil, nil
	return errors.Join(errs...)
}
