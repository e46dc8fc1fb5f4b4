package safetensors_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/safetensors"
)

// FuzzOpen checks that a file is either refused by name, or holds tensors that
// survive being written and read again.
func FuzzOpen(f *testing.F) {
	f.Add(readFile(f, allTypesFile))
	f.Add([]byte(rawFile("{"+entryA+","+entryB+"}", 8)))
	for _, test := range malformedFiles {
		f.Add([]byte(test.content))
	}
	dir := f.TempDir()
	path, copyPath := filepath.Join(dir, "original"), filepath.Join(dir, "copy")
	f.Fuzz(func(t *testing.T, file []byte) {
		require.NoError(t, os.WriteFile(path, file, 0o600))
		c, err := safetensors.Open(path)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		defer func() { require.NoError(t, c.Close()) }()
		var rewritten bytes.Buffer
		require.NoError(t, safetensors.Write(&rewritten, tensorsOf(c), c.Metadata()))
		require.NoError(t, os.WriteFile(copyPath, rewritten.Bytes(), 0o600))
		again := open(t, copyPath)
		require.Equal(t, tensorsOf(c), tensorsOf(again))
		require.Equal(t, c.Metadata(), again.Metadata())
	})
}

// FuzzOpenIndex checks that an index is either refused, or gives the true tensors.
func FuzzOpenIndex(f *testing.F) {
	f.Add(readFile(f, shardedFolder, indexName))
	f.Add([]byte(`{"weight_map":{"e":"./model-00003-of-00003.safetensors"}}`))
	dir := f.TempDir()
	require.NoError(f, os.CopyFS(dir, os.DirFS(shardedFolder)))
	f.Fuzz(func(t *testing.T, index []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, indexName), index, 0o600))
		c, err := safetensors.Open(dir)
		if err != nil {
			require.ErrorContains(t, err, dir)
			return
		}
		defer func() { require.NoError(t, c.Close()) }()
		require.Subset(t, tensorsOf(open(t, shardedFolder)), tensorsOf(c))
	})
}
