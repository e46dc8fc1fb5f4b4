package safetensors_test

import (
	"bytes"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/safetensors"
)

func byteTensor(name string, size int) safetensors.Tensor {
	return safetensors.Tensor{Name: name, DType: safetensors.U8, Shape: []int{size}, Data: bytes.Repeat([]byte{byte(size)}, size)}
}

func newFolderWriter(t *testing.T, maxShardBytes int64) (*safetensors.FolderWriter, string) {
	t.Helper()
	dir := t.TempDir()
	w, err := safetensors.NewFolderWriter(dir, safetensors.FolderOptions{MaxShardBytes: maxShardBytes})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, w.Close()) })
	return w, dir
}

func TestWritersRefuseInvalidTensors(t *testing.T) {
	valid := byteTensor("valid", 2)
	w, dir := newFolderWriter(t, 0)
	require.NoError(t, w.Add(valid))
	for want, tensor := range map[string]safetensors.Tensor{
		"used twice":                    valid,
		"reserved":                      byteTensor("__metadata__", 1),
		"not valid UTF-8":               byteTensor("\xff", 1),
		"unknown dtype":                 {Name: "a"},
		"takes 4 bytes, but Data has 1": {Name: "a", DType: safetensors.F32, Data: []byte{0}},
	} {
		var file bytes.Buffer
		assert.ErrorContains(t, safetensors.Write(&file, []safetensors.Tensor{valid, tensor}, nil), want)
		assert.Zero(t, file.Len())
		assert.ErrorContains(t, w.Add(tensor), want)
	}
	require.NoError(t, w.Commit())
	assert.Equal(t, []string{"model.safetensors"}, fileNames(t, dir))
	assert.Equal(t, []safetensors.Tensor{valid}, tensorsOf(open(t, dir)))
}

func TestFolderWriterGivesALargeTensorItsOwnShard(t *testing.T) {
	w, dir := newFolderWriter(t, 8)
	tensors := []safetensors.Tensor{byteTensor("a", 20), byteTensor("b", 3), byteTensor("c", 5)}
	for _, tensor := range tensors {
		require.NoError(t, w.Add(tensor))
	}
	require.NoError(t, w.Commit())
	assert.Equal(t, tensors[:1], tensorsOf(open(t, dir+"/model-00001-of-00002.safetensors")))
	assert.Equal(t, tensors, tensorsOf(open(t, dir)))

	_, err := safetensors.NewFolderWriter(dir, safetensors.FolderOptions{})
	assert.ErrorIs(t, err, fs.ErrExist)
}

func TestFolderWriterPublishesNothingWithoutCommit(t *testing.T) {
	w, dir := newFolderWriter(t, 4)
	require.NoError(t, w.Add(byteTensor("a", 4)))
	require.NoError(t, w.Add(byteTensor("b", 4)))
	assert.Regexp(t, `^\[\.incomplete-\d+\]$`, fileNames(t, dir))

	require.NoError(t, w.Close())
	assert.Empty(t, fileNames(t, dir))
	assert.ErrorIs(t, w.Add(byteTensor("c", 4)), fs.ErrClosed)
	assert.ErrorIs(t, w.Commit(), fs.ErrClosed)
}
