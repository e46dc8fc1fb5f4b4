package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/safetensors"
)

const lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"

// rawFile returns a file with this header, followed by the bytes 0, 1, 2 and so on.
func rawFile(header string, dataBytes int) string {
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	for i := range dataBytes {
		file = append(file, byte(i))
	}
	return string(file)
}

func folderWith(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

const (
	entryA = `"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}`
	entryB = `"b":{"dtype":"U8","shape":[4],"data_offsets":[4,8]}`
)

var malformedFiles = map[string]struct{ content, want string }{
	"empty":          {"", "it is empty"},
	"cut in length":  {"abc", "expected at least 8 bytes, found 3"},
	"cut in header":  {rawFile("{"+entryA+"}", 4)[:20], "expected 61 bytes for the header alone, found 20"},
	"cut in data":    {rawFile("{"+entryA+"}", 3), "cut short (expected 65 bytes, found 64"},
	"trailing bytes": {rawFile("{"+entryA+"}", 5), "bytes follow the last tensor"},
	"LFS pointer":    {lfsPointer, "git lfs pull"},
	"GGUF":           {"GGUF\x03\x00\x00\x00", "GGUF format"},
	"pickle":         {"PK\x03\x04\x00\x00\x08\x08", "PyTorch pickle"},
	"huge header":    {"\x01\xe1\xf5\x05\x00\x00\x00\x00{}", "too large at 100000001 bytes"},
	"zeros":          {strings.Repeat("\x00", 64), "header is empty"},
	"array":          {rawFile("[]", 0), "not a JSON object"},
	"unclosed":       {rawFile("{"+entryA, 4), "not valid JSON"},
	"two objects":    {rawFile("{}{}", 0), "text follows"},
	"not UTF-8":      {rawFile("{\"\xff\":1}", 0), "not valid UTF-8"},
	"metadata":       {rawFile(`{"__metadata__":{"n":1}}`, 0), "not a map of strings"},
	"hole":           {rawFile("{"+entryB+"}", 8), `hole of 4 bytes before tensor "b"`},
	"overlap":        {rawFile("{"+entryA+`,"b":{"dtype":"U8","shape":[4],"data_offsets":[2,6]}}`, 6), `"b" overlaps tensor "a"`},
	"two meanings":   {rawFile("{"+entryA+`,"a":{"dtype":"I8","shape":[4],"data_offsets":[0,4]}}`, 4), "described twice"},
	"overflow":       {rawFile(`{"a":{"dtype":"F32","shape":[1073741824,1073741824,16],"data_offsets":[0,0]}}`, 0), "overflows"},
	"unknown dtype":  {rawFile(`{"a":{"dtype":"Q4","shape":[4],"data_offsets":[0,4]}}`, 4), `model.safetensors, unknown dtype "Q4"`},
	"no shape":       {rawFile(`{"a":{"dtype":"U8","data_offsets":[0,1]}}`, 1), "shape is missing"},
	"negative shape": {rawFile(`{"a":{"dtype":"U8","shape":[-2,-2],"data_offsets":[0,4]}}`, 4), "negative dimension"},
	"half a byte":    {rawFile(`{"a":{"dtype":"F4","shape":[3],"data_offsets":[0,1]}}`, 1), "not a whole number of bytes"},
	"wrong size":     {rawFile(`{"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}}`, 4), "takes 8 bytes, but data_offsets give it 4"},
	"reversed range": {rawFile(`{"a":{"dtype":"U8","shape":[4],"data_offsets":[4,0]}}`, 4), "not a range"},
}

func TestOpenExplainsMalformedFiles(t *testing.T) {
	for name, test := range malformedFiles {
		t.Run(name, func(t *testing.T) {
			dir := folderWith(t, map[string]string{"model.safetensors": test.content})
			_, err := safetensors.Open(dir)
			assert.ErrorContains(t, err, filepath.Join(dir, "model.safetensors"))
			assert.ErrorContains(t, err, test.want)
		})
	}
}

func TestOpenAcceptsWhatTheReferenceReaderTolerates(t *testing.T) {
	const header = ` {"__metadata__":null,
		"flag":{"dtype":"BOOL","shape":[],"data_offsets":[0,1],"note":"unknown field"},
		"flag":{"dtype":"BOOL","shape":[],"data_offsets":[0,1]},
		"unaligned":{"dtype":"F32","shape":[1],"data_offsets":[1,5]},
		"six":{"dtype":"F6_E2M3","shape":[4],"data_offsets":[5,8]}}`
	c := open(t, folderWith(t, map[string]string{"model.safetensors": rawFile(header, 8)}))
	assert.Equal(t, []safetensors.Tensor{
		{Name: "flag", DType: safetensors.Bool, Shape: []int{}, Data: []byte{0}},
		{Name: "six", DType: safetensors.F6E2M3, Shape: []int{4}, Data: []byte{5, 6, 7}},
		{Name: "unaligned", DType: safetensors.F32, Shape: []int{1}, Data: []byte{1, 2, 3, 4}},
	}, tensorsOf(c))
}

func TestOpenExplainsMalformedFolders(t *testing.T) {
	type files = map[string]string
	index := func(weightMap string) string { return `{"weight_map":{` + weightMap + `}}` }
	a, ab := rawFile("{"+entryA+"}", 4), rawFile("{"+entryA+","+entryB+"}", 8)
	for name, test := range map[string]struct {
		files files
		want  string
		is    error
	}{
		"nothing":       {files{}, `model.safetensors does not exist`, fs.ErrNotExist},
		"pickle":        {files{"pytorch_model.bin": ""}, `pytorch_model.bin is a PyTorch pickle`, fs.ErrNotExist},
		"GGUF":          {files{"q4.gguf": ""}, `q4.gguf is in the GGUF format`, fs.ErrNotExist},
		"no index":      {files{"x.safetensors": a}, `index.json does not exist, .* has x.safetensors`, fs.ErrNotExist},
		"missing shard": {files{indexName: index(`"a":"x"`)}, `the shard .*x does not exist`, fs.ErrNotExist},
		"cut shard":     {files{indexName: index(`"a":"x"`), "x": a[:64]}, `x, the file is cut short`, safetensors.ErrTruncated},
		"absent tensor": {files{indexName: index(`"a":"x","b":"x"`), "x": a}, `x has no tensor "b"`, nil},
		"two shards":    {files{indexName: index(`"a":"x","b":"y"`), "x": a, "y": ab}, `"a" is in two shards, .*x and .*y`, nil},
		"parent":        {files{indexName: index(`"a":"../x"`)}, `index.json, .* not a path inside`, nil},
		"absolute":      {files{indexName: index(`"a":"/x"`)}, `not a path inside`, nil},
		"backslash":     {files{indexName: index(`"a":"..\\x"`)}, `not a path inside`, nil},
		"folder":        {files{indexName: index(`"a":"."`)}, `not a regular file`, nil},
		"no weight_map": {files{indexName: `{}`}, `weight_map is missing`, nil},
		"cut index":     {files{indexName: `{"weight_map":{"a`}, `index.json, the index is malformed`, nil},
		"empty index":   {files{indexName: ""}, `index.json, .* empty`, safetensors.ErrTruncated},
		"LFS index":     {files{indexName: lfsPointer}, `index.json, .*git lfs pull`, nil},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := safetensors.Open(folderWith(t, test.files))
			require.Error(t, err)
			assert.Regexp(t, test.want, err.Error())
			if test.is != nil {
				assert.ErrorIs(t, err, test.is)
			}
		})
	}
}

func TestAnIndexBesideTheSingleFileCountsOnlyIfItRightlyNamesIt(t *testing.T) {
	const single = "model.safetensors"
	a, b := rawFile("{"+entryA+"}", 4), rawFile(`{"b":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}`, 4)
	index := func(weightMap string) string { return `{"weight_map":{` + weightMap + `}}` }
	both := index(`"a":"model.safetensors","b":"y"`)
	for name, test := range map[string]struct {
		files map[string]string
		want  []string
	}{
		"its shards are gone":      {map[string]string{indexName: index(`"a":"x","b":"y"`)}, []string{"a"}},
		"its shards are left":      {map[string]string{indexName: index(`"b":"y"`), "y": b}, []string{"a"}},
		"it is malformed":          {map[string]string{indexName: "{"}, []string{"a"}},
		"it names lost tensors":    {map[string]string{indexName: index(`"c":"model.safetensors"`)}, []string{"a"}},
		"its other shard is gone":  {map[string]string{indexName: both}, []string{"a"}},
		"its other shard is there": {map[string]string{indexName: both, "y": b}, []string{"a", "b"}},
	} {
		test.files[single] = a
		assert.Equal(t, test.want, open(t, folderWith(t, test.files)).Names(), name)
	}
	_, err := safetensors.Open(folderWith(t, map[string]string{single: a, indexName: both, "y": b[:len(b)-1]}))
	assert.ErrorIs(t, err, safetensors.ErrTruncated)
}

func TestIndexFromWindowsReadsLikeACleanOne(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(shardedFolder)))
	index := "\uFEFF" + strings.ReplaceAll(string(readFile(t, dir, indexName)), "\n", "\r\n")
	require.NoError(t, os.WriteFile(filepath.Join(dir, indexName), []byte(index), 0o600))

	c := open(t, filepath.Join(dir, indexName))
	assert.Equal(t, []string{"a", "b", "c", "d", "e"}, c.Names())
	assert.Equal(t, tensorsOf(open(t, shardedFolder)), tensorsOf(c))
}

func TestOpenFollowsLinksOutOfTheFolder(t *testing.T) {
	blobs, err := filepath.Abs(shardedFolder)
	require.NoError(t, err)
	snapshot := t.TempDir()
	for _, name := range fileNames(t, blobs) {
		if err := os.Symlink(filepath.Join(blobs, name), filepath.Join(snapshot, name)); err != nil {
			t.Skip("no symbolic links here:", err)
		}
	}
	assert.Equal(t, tensorsOf(open(t, blobs)), tensorsOf(open(t, snapshot)))
}

func TestCheckReportsAFileCutWhileInUse(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows refuses to cut a mapped file")
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(shardedFolder)))
	c := open(t, dir)
	require.NoError(t, c.Check())

	require.NoError(t, os.Remove(filepath.Join(dir, "model-00001-of-00003.safetensors")))
	require.NoError(t, c.Check(), "a deleted file stays mapped")

	path := filepath.Join(dir, "model-00003-of-00003.safetensors")
	require.NoError(t, os.Truncate(path, 100))
	assert.ErrorIs(t, c.Check(), safetensors.ErrTruncated)
	assert.ErrorContains(t, c.Check(), path+" was cut short while in use (expected 128 bytes, found 100")
}

func TestEvictChangesNoData(t *testing.T) {
	c := open(t, allTypesFile)
	for _, tensor := range tensorsOf(c) {
		c.Evict(tensor)
	}
	assert.Equal(t, allTypes(t), tensorsOf(c))

	// The same advice on heap memory would zero it.
	onHeap := bytes.Repeat([]byte{7}, 1<<20)
	c.Evict(safetensors.Tensor{Name: "uint8", Data: onHeap})
	assert.Equal(t, len(onHeap), bytes.Count(onHeap, []byte{7}))
}
