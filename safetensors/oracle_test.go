package safetensors_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/safetensors"
)

// Python wrote these, through internal/testkit/oracle/safetensors_fixtures.py.
const (
	allTypesFile  = "testdata/all_types.safetensors"
	shardedFolder = "testdata/sharded"
	indexName     = "model.safetensors.index.json"
)

func readFile(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

func open(t *testing.T, path string) *safetensors.Checkpoint {
	t.Helper()
	c, err := safetensors.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func tensorsOf(c *safetensors.Checkpoint) []safetensors.Tensor {
	var tensors []safetensors.Tensor
	for _, name := range c.Names() {
		tensor, _ := c.Tensor(name)
		tensors = append(tensors, tensor)
	}
	return tensors
}

func fileNames(t *testing.T, dir string) []string {
	t.Helper()
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	var names []string
	for _, file := range files {
		names = append(names, file.Name())
	}
	return names
}

// allTypes returns what Python's reader finds in allTypesFile, in order of name.
func allTypes(t *testing.T) []safetensors.Tensor {
	t.Helper()
	var tensors []safetensors.Tensor
	require.NoError(t, json.Unmarshal(readFile(t, "testdata/all_types.json"), &tensors))
	return tensors
}

func TestOpenFindsWhatPythonFinds(t *testing.T) {
	c := open(t, allTypesFile)
	assert.Equal(t, allTypes(t), tensorsOf(c))
	assert.Equal(t, map[string]string{"format": "pt"}, c.Metadata())
	_, found := c.Tensor("absent")
	assert.False(t, found)
}

func TestWriteGivesPythonsBytes(t *testing.T) {
	tensors := allTypes(t)
	for range 2 {
		var file bytes.Buffer
		require.NoError(t, safetensors.Write(&file, tensors, map[string]string{"format": "pt"}))
		assert.Equal(t, readFile(t, allTypesFile), file.Bytes())
		slices.Reverse(tensors)
	}
}

func TestFolderWriterGivesPythonsShards(t *testing.T) {
	source := open(t, shardedFolder)
	dir := filepath.Join(t.TempDir(), "new")
	w, err := safetensors.NewFolderWriter(dir, safetensors.FolderOptions{MaxShardBytes: 64, Metadata: source.Metadata()})
	require.NoError(t, err)
	for _, tensor := range tensorsOf(source) {
		require.NoError(t, w.Add(tensor))
	}
	require.NoError(t, w.Commit())
	require.NoError(t, w.Close())

	require.Equal(t, fileNames(t, shardedFolder), fileNames(t, dir))
	for _, name := range fileNames(t, dir) {
		want, got := readFile(t, shardedFolder, name), readFile(t, dir, name)
		if name == indexName {
			assert.JSONEq(t, string(want), string(got))
		} else {
			assert.Equal(t, want, got, name)
		}
	}
}
