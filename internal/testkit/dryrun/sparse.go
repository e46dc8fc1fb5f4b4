package dryrun

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/safetensors"
)

// A tensor is a hole, but for its fill and then its patches.
type tensor struct {
	name    string
	dtype   safetensors.DType
	shape   []int
	fill    []byte // repeated to the end
	patches []patch
}

type patch struct {
	offset int64
	data   []byte
}

func (t *tensor) size() int64 {
	size := int64(t.dtype.Bits() / 8)
	for _, dim := range t.shape {
		size *= int64(dim)
	}
	return size
}

// set patches one element of a matrix. Its data gives the element's width.
func (t *tensor) set(row, col int, data ...byte) {
	t.patches = append(t.patches, patch{int64(row)*(t.size()/int64(t.shape[0])) + int64(col*len(data)), data})
}

// writeShards names each file by a pattern that takes its number and their count.
func writeShards(t testing.TB, dir, pattern string, shards [][]tensor) {
	files := make(map[string]string)
	for i, shard := range shards {
		file := fmt.Sprintf(pattern, i+1, len(shards))
		writeSparse(t, filepath.Join(dir, file), shard)
		for _, tensor := range shard {
			files[tensor.name] = file
		}
	}
	writeJSON(t, filepath.Join(dir, "model.safetensors.index.json"), object{"weight_map": files})
}

// writeSparse stands in for [safetensors.Write], which needs all the data in memory.
func writeSparse(t testing.TB, path string, tensors []tensor) {
	// Wide types come first for alignment, and small tensors together, to share disk blocks.
	slices.SortStableFunc(tensors, func(a, b tensor) int {
		return cmp.Or(b.dtype.Bits()-a.dtype.Bits(), cmp.Compare(a.size(), b.size()))
	})
	header := encodeHeader(t, tensors)
	file, err := os.Create(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	write := func(offset int64, data []byte) {
		_, err := file.WriteAt(data, offset)
		require.NoError(t, err)
	}

	write(0, header)
	offset := int64(len(header))
	for _, tensor := range tensors {
		if tensor.fill != nil {
			write(offset, bytes.Repeat(tensor.fill, int(tensor.size())/len(tensor.fill)))
		}
		for _, p := range tensor.patches {
			write(offset+p.offset, p.data)
		}
		offset += tensor.size()
	}
	require.NoError(t, file.Truncate(offset))
}

func encodeHeader(t testing.TB, tensors []tensor) []byte {
	entries, offset := object{}, int64(0)
	for _, tensor := range tensors {
		end := offset + tensor.size()
		entries[tensor.name] = object{"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": []int64{offset, end}}
		offset = end
	}
	text, err := json.Marshal(entries)
	require.NoError(t, err)
	text = append(text, bytes.Repeat([]byte{' '}, -len(text)&7)...)
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
}
