package standin

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/internal/gpu/kernels"
)

func TestEveryRealKernelIsFound(t *testing.T) {
	for _, open := range []func(testing.TB, ...Edit) *Driver{CUDA, HIP} {
		r := openRig(t, open(t))
		for _, entry := range kernels.All {
			assert.NotZero(t, r.kernel(entry.Name()))
		}
	}
}
