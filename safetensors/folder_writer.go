package safetensors

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
)

const defaultMaxShardBytes = 5_000_000_000

// FolderOptions configures a [FolderWriter].
type FolderOptions struct {
	// MaxShardBytes limits the tensor data in one file; 0 means 5 GB. A tensor
	// larger than the limit gets a file to itself.
	MaxShardBytes int64
	// Metadata goes into the header of every file.
	Metadata map[string]string
}

// A FolderWriter writes a checkpoint one tensor at a time, holding no tensor data
// in memory. The result is named as transformers expects: model.safetensors if
// one file holds everything, else numbered shards and their index.
//
// Files stay in a hidden subfolder until Commit, so a reader finds the whole
// checkpoint or none. A FolderWriter is not safe for concurrent use.
type FolderWriter struct {
	dir, staging string
	opts         FolderOptions

	// A header precedes the data that it describes, so the current shard's data
	// waits in the spool file.
	spool      *os.File
	spooled    []entry
	spoolBytes int64

	shardOf    map[string]int
	shards     int // finished so far
	totalBytes int64
	err        error // once set, nothing more is written
}

// NewFolderWriter starts a checkpoint in dir, which it creates if need be. It
// refuses a folder that already holds one. The caller must call Close.
func NewFolderWriter(dir string, opts FolderOptions) (*FolderWriter, error) {
	if opts.MaxShardBytes < 0 {
		return nil, fmt.Errorf("MaxShardBytes is %d; it must not be negative", opts.MaxShardBytes)
	}
	opts.MaxShardBytes = cmp.Or(opts.MaxShardBytes, defaultMaxShardBytes)
	opts.Metadata = maps.Clone(opts.Metadata)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fault.Plain(err)
	}
	if path, err := findInFolder(dir); err == nil {
		return nil, fault.Errorf(fs.ErrExist, "%s already exists", path)
	}
	staging, err := os.MkdirTemp(dir, ".incomplete-")
	if err != nil {
		return nil, fault.Plain(err)
	}
	spool, err := os.Create(filepath.Join(staging, "spool"))
	if err != nil {
		return nil, fault.Plain(errors.Join(err, os.Remove(staging)))
	}
	return &FolderWriter{dir: dir, staging: staging, opts: opts, spool: spool, shardOf: map[string]int{}}, nil
}

// Add appends a tensor, and keeps no reference to it. An invalid tensor is
// refused without harm; after a failure to write, every later call fails too.
func (w *FolderWriter) Add(t Tensor) error {
	if w.err != nil {
		return w.err
	}
	_, taken := w.shardOf[t.Name]
	if err := checkTensor(t, taken); err != nil {
		return err
	}
	size := int64(len(t.Data))
	if len(w.spooled) > 0 && w.spoolBytes+size > w.opts.MaxShardBytes {
		if err := w.finishShard(); err != nil {
			return w.fail(err)
		}
	}
	if _, err := w.spool.WriteAt(t.Data, w.spoolBytes); err != nil {
		return w.fail(err)
	}
	w.spooled = append(w.spooled, entry{
		name: t.Name, dtype: t.DType, shape: slices.Clone(t.Shape), begin: w.spoolBytes, end: w.spoolBytes + size,
	})
	w.shardOf[t.Name] = w.shards
	w.spoolBytes += size
	w.totalBytes += size
	return nil
}

// Commit gives the files their final names, the index last.
func (w *FolderWriter) Commit() error {
	if w.err != nil {
		return w.err
	}
	if err := w.publish(); err != nil {
		return w.fail(err)
	}
	return w.Close()
}

// Close discards whatever has not been committed. Closing again does nothing.
func (w *FolderWriter) Close() error {
	if w.spool == nil {
		return nil
	}
	err := errors.Join(w.spool.Close(), os.RemoveAll(w.staging))
	w.spool, w.err = nil, fmt.Errorf("cannot write %s: %w", w.dir, fs.ErrClosed)
	return err
}

func (w *FolderWriter) fail(err error) error {
	w.err = fmt.Errorf("cannot write %s: %w", w.dir, err)
	return w.err
}

func (w *FolderWriter) stagedShard(i int) string {
	return filepath.Join(w.staging, fmt.Sprint("shard-", i))
}

func (w *FolderWriter) finishShard() error {
	err := createSynced(w.stagedShard(w.shards), func(file io.Writer) error {
		return writeFile(file, w.spooled, w.opts.Metadata, func(e entry) error {
			if _, err := w.spool.Seek(e.begin, io.SeekStart); err != nil {
				return err
			}
			_, err := io.CopyN(file, w.spool, e.end-e.begin)
			return err
		})
	})
	w.shards++
	w.spooled, w.spoolBytes = nil, 0
	return err
}

func (w *FolderWriter) publish() error {
	if err := w.finishShard(); err != nil {
		return err
	}
	if w.shards == 1 {
		return os.Rename(w.stagedShard(0), filepath.Join(w.dir, singleFileName))
	}
	names := make([]string, w.shards)
	for i := range names {
		names[i] = fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, w.shards)
	}
	stagedIndex := filepath.Join(w.staging, "index")
	if err := createSynced(stagedIndex, func(file io.Writer) error { return w.writeIndex(file, names) }); err != nil {
		return err
	}
	for i, name := range names {
		if err := os.Rename(w.stagedShard(i), filepath.Join(w.dir, name)); err != nil {
			return err
		}
	}
	return os.Rename(stagedIndex, filepath.Join(w.dir, indexFileName))
}

func (w *FolderWriter) writeIndex(file io.Writer, shardNames []string) error {
	weightMap := make(map[string]string, len(w.shardOf))
	for tensor, i := range w.shardOf {
		weightMap[tensor] = shardNames[i]
	}
	encoder := json.NewEncoder(file)
	encoder.SetIndent("", "  ")
	return encoder.Encode(map[string]any{
		"metadata":   map[string]int64{"total_size": w.totalBytes},
		"weight_map": weightMap,
	})
}

// createSynced flushes the file to disk, so that a crash after it is renamed
// cannot leave it half written.
func createSynced(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
