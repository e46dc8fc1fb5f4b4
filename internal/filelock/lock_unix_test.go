//go:build unix

package filelock

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALockFileIsWritableByItsGroupWhateverTheUmask(t *testing.T) {
	path := filepath.Join(t.TempDir(), "blob.lock")
	defer syscall.Umask(syscall.Umask(0o077))
	unlock, err := Lock(t.Context(), path)
	require.NoError(t, err)
	defer unlock()
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o664), info.Mode().Perm())
}
