package cli

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// stderrOf returns what show writes to standard error.
func stderrOf(t *testing.T, show func()) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	os.Stderr = file
	synctest.Test(t, func(*testing.T) { show() })
	require.NoError(t, file.Close())
	shown, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	return string(shown)
}

func TestOnlySlowLoadsAreShown(t *testing.T) {
	shown := stderrOf(t, func() {
		var line ProgressLine
		for done := range int64(4) {
			line.Loading("kimi", (1+done)*1e9, 4e9)
			time.Sleep(600 * time.Millisecond)
		}
		line.Finish()
	})
	require.Equal(t, "\rloading kimi:  75% of 4.00 GB\rloading kimi: 100% of 4.00 GB\n", shown)
}

func TestAWarningGetsALineOfItsOwn(t *testing.T) {
	shown := stderrOf(t, func() {
		var line ProgressLine
		line.Update("downloading", 1e9, 4e9)
		line.Logger().Info("unseen")
		line.Logger().Warn("waiting")
		line.Update("downloading", 1e9, 4e9)
	})
	const progress = `\rdownloading:  25% of 4.00 GB`
	require.Regexp(t, `^`+progress+`\ntime=\S+ level=WARN msg=waiting\n`+progress+`$`, shown)
}
