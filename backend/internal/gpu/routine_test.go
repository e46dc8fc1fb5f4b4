package gpu_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

func TestRoutinesAreKeptUnlessTheyCannotBe(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) { fixture.RequireRoutinesKept(t, v.open(t, backend.GPUOptions{})) })
}

// A draft that does not propose still copies each round's hidden states, to another row every time.
func TestALongRoutineHasOneGraphWhateverCameBefore(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const passes, launches = 12, 200
		d := v.standIn(t)
		b := v.openOn(t, d, backend.GPUOptions{})
		x, sum, calls := b.Alloc(1, 1), b.Alloc(1, 1), v.calls(d)
		backlog := b.Alloc(passes, 100)
		b.Write(x, []float32{1})
		b.Write(sum, []float32{0})
		for pass := range 2 * passes {
			b.Write(backlog.Slice(0, 1+pass%passes), ramp(100*(1+pass%passes)))
			op.Repeat(b, op.Routine{Key: t, Tensors: []backend.Tensor{x, sum}}, func() {
				for range launches {
					b.Sum(sum, x, true)
				}
			})
			require.Equal(t, []float32{float32((pass + 1) * launches)}, read(t, b, sum))
		}
		require.Equal(t, 1, calls(driver.Instantiate))
	})
}
