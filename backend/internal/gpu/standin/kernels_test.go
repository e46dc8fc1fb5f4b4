package standin

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

func TestEveryRealKernelIsFound(t *testing.T) {
	for _, lanes := range []int{32, 64} {
		r := openRig(t, lanes)
		for _, entry := range kernels.All {
			assert.NotZero(t, r.kernel(entry.Name()))
		}
	}
}
