package cli

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlySlowLoadsAreShown(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	os.Stderr = file
	synctest.Test(t, func(*testing.T) {
		var line ProgressLine
		for done := range int64(4) {
			line.Loading("kimi", (1+done)*1e9, 4e9)
			time.Sleep(600 * time.Millisecond)
		}
		line.Finish()
	})
	require.NoError(t, file.Close())
	shown, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	require.Equal(t, "\rloading kimi:  75% of 4.00 GB\rloading kimi: 100% of 4.00 GB\n", string(shown))
}
