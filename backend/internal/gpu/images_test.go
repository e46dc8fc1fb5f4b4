package gpu_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

func TestImagesAreUpToDate(t *testing.T) {
	for _, v := range vendors {
		hash, err := os.ReadFile(filepath.Join("..", "..", v.name, "images", kernels.HashFile))
		require.NoError(t, err)
		require.Equal(t, kernels.SourceHash(), string(hash), "run go generate ./backend/%s", v.name)
	}
}
