package contract

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAdditionsCanBeRecorded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "api.txt")
	require.NoError(t, os.WriteFile(path, []byte("a\nb\n"), 0o644))
	require.NoError(t, check(path, []string{"b", "a"}, false))
	require.ErrorContains(t, check(path, []string{"a", "b", "c"}, false), "-record:\n\tc")
	require.ErrorContains(t, check(path, []string{"a", "c"}, true), "would break:\n\tb")
	require.NoError(t, check(path, []string{"a", "b", "c"}, true))
	require.ErrorContains(t, check(path, []string{"a", "b"}, false), "would break:\n\tc")
}
