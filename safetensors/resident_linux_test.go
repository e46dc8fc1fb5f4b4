package safetensors_test

import (
	"bytes"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// residentKiB returns how much of the file's map is in this process's memory.
func residentKiB(t *testing.T, path string) int {
	t.Helper()
	match := regexp.MustCompile(`(?s)` + regexp.QuoteMeta(path) + `\n.*?Rss: +(\d+)`).FindSubmatch(readFile(t, "/proc/self/smaps"))
	require.NotNil(t, match)
	kib, err := strconv.Atoi(string(match[1]))
	require.NoError(t, err)
	return kib
}

func TestDataIsResidentOnlyBetweenReadAndEvict(t *testing.T) {
	const size = 4 << 20
	file := rawFile(`{"a":{"dtype":"U8","shape":[4194304],"data_offsets":[0,4194304]}}`, size)
	path, err := filepath.EvalSymlinks(filepath.Join(folderWith(t, map[string]string{"weights": file}), "weights"))
	require.NoError(t, err)
	c := open(t, path)
	assert.Zero(t, residentKiB(t, path))

	tensor, _ := c.Tensor("a")
	assert.Equal(t, size/256, bytes.Count(tensor.Data, []byte{1}))
	assert.GreaterOrEqual(t, residentKiB(t, path), size>>10)

	c.Evict(tensor)
	assert.Zero(t, residentKiB(t, path))
}
