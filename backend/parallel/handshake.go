package parallel

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/stage"
	"github.com/eaglet/eaglet/quant"
)

// A handshake is rank 0's first message to each rank.
type handshake struct {
	Protocol int
	Layout   Layout
	Timeout  time.Duration
}

// A device is a rank's answer.
type device struct {
	Name                   string
	Picks, Recurs, Bounded bool
	DeltaVariants          bool
	// Gathers is set if its collective is a [stage.Gatherer].
	Gathers bool
	// Ops has the code of each operation of package op that it runs.
	Ops []int
	// Arithmetic is a checksum of a small calculation.
	Arithmetic uint32
	free       int64
}

func (w *worker) shakeHands(ctx context.Context, hello *handshake) error {
	if hello.Protocol != protocol {
		return fmt.Errorf("this build speaks protocol %d, and rank 0's %d", protocol, hello.Protocol)
	}
	if w.remote {
		w.timeout = hello.Timeout
	}
	w.ranks = hello.Layout.Tensor
	w.first, w.index = w.Rank()/w.ranks*w.ranks, w.Rank()%w.ranks
	d := &device{Name: w.backend.Name(), DeltaVariants: backend.CheckDeltaVariants(w.backend) == nil}
	_, d.Picks = w.backend.(backend.Picker)
	_, d.Recurs = w.backend.(backend.Recurrent)
	_, d.Bounded = w.backend.(backend.Bounded)
	_, d.Gathers = w.Collective.(stage.Gatherer)
	for _, o := range opsOf(w.backend) {
		d.Ops, w.ops[codeOf(o)] = append(d.Ops, codeOf(o)), o
	}
	var err error
	d.Arithmetic, err = sampleArithmetic(ctx, w.backend)
	w.reply.Device = d
	w.note(err)
	return nil
}

// sampleArithmetic has sums long enough to show their order.
func sampleArithmetic(ctx context.Context, b backend.Backend) (uint32, error) {
	const rows, cols = 32, 256
	random, values := rand.New(rand.NewPCG(1, 1)), make([]float32, rows*cols)
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	m, _ := quant.FromFloats(values, cols, quant.BF16) // whose arguments are fixed
	weight, err := b.Load(m, backend.LoadOptions{})
	if err != nil {
		return 0, err
	}
	defer weight.Release()
	x, y := b.Alloc(1, cols), b.Alloc(1, rows)
	defer b.Free(x, y)
	b.Write(x, values[:cols])
	b.MatMul(x, backend.Product{Dst: y, Weight: weight})
	b.SwiGLU(y, y, x.Columns(0, rows))
	err = b.Read(ctx, y, values[:rows])
	return crc32.ChecksumIEEE(bytesOf(values[:rows])), err
}
