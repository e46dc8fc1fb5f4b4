//go:build unix

package hub

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestSparseFilesTakeNoSpace(t *testing.T) {
	const size, blockBytes = 1 << 30, 512
	path := filepath.Join(t.TempDir(), weightsFile)
	require.NoError(t, writeSparse(path, []byte("start"), size))
	var info unix.Stat_t
	require.NoError(t, unix.Stat(path, &info))
	require.EqualValues(t, size, info.Size)
	require.Less(t, info.Blocks*blockBytes, int64(1<<20))
}
