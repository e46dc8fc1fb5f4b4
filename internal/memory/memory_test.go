//go:build linux || darwin || windows

package memory

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThisMachineHasMemory(t *testing.T) {
	bytes, ok := Available()
	require.True(t, ok)
	require.Greater(t, bytes, int64(1<<24))
	require.Less(t, bytes, int64(1<<46))
}
