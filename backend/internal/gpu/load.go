package gpu

import (
	"cmp"
	"encoding/binary"
	"math"
	"runtime"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/guard"
	"github.com/eaglet/eaglet/quant"
)

// These keep a grid, and a row's offsets, within their types.
const mostRows, mostCols = 65535 * kernels.TileRows, 1 << 20

// Load implements [backend.Backend]. The matrix is copied, and not needed afterwards.
func (b *Backend) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	w := &weight{resourceBase: resourceBase{owner: b}, rows: m.Rows, cols: m.Cols}
	if err := b.load(w, m, opts); err != nil {
		w.Release()
		return nil, b.named(err)
	}
	return w, nil
}

func (b *Backend) load(w *weight, m quant.Matrix, opts backend.LoadOptions) error {
	var invalid error
	failure := guard.Run(func() { invalid = m.Check() })
	if err := cmp.Or(b.failure, failure, invalid, opts.Activations.Check()); err != nil {
		return err
	}
	if m.Rows > mostRows || m.Cols > mostCols {
		return fault.Unsupported("a matrix of %d by %d; the limit is %d by %d", m.Rows, m.Cols, mostRows, mostCols)
	}
	source, err := newSource(m, opts.Quantize, b.params.incoming.size)
	if err != nil {
		return err
	}
	t, err := w.allocate(source)
	if err != nil {
		return err
	}
	w.integers, w.matrix.Form.Rounding = source.integers, roundingOf(opts.Activations, m.Cols)

	parts := make([]quant.Matrix, runtime.GOMAXPROCS(0))
	for first := 0; first < m.Rows; first += len(parts) * source.partRows {
		end := min(first+len(parts)*source.partRows, m.Rows)
		count := ceilDiv(end-first, source.partRows)
		err := guard.Each(count, func(i int) { parts[i] = source.part(first+i*source.partRows, min(first+(i+1)*source.partRows, end)) })
		for i := 0; i < count && err == nil; i++ {
			err = b.uploadRows(w.matrix, t, parts[i], first+i*source.partRows)
		}
		if err != nil {
			return err
		}
		if opts.Consumed != nil && m.Layout == quant.RowMajor {
			stride, _ := m.Strides()
			opts.Consumed(m.Data[first*stride : min(end*stride, len(m.Data))])
		}
	}
	if opts.Consumed != nil && m.Layout != quant.RowMajor {
		opts.Consumed(m.Data)
	}
	if opts.Consumed != nil && m.Format.Packed() {
		opts.Consumed(m.Scales.Data)
	}
	return nil
}

// allocate gives the weight its memory, and all of its matrix but the tiles.
func (w *weight) allocate(s source) (t tiling, err error) {
	var sample quant.Matrix
	var order []int
	global := float32(1)
	if err := guard.Run(func() {
		if sample, order = s.part(0, 1), s.ColumnOrder(); sample.Scales.Global != nil {
			global = math.Float32frombits(binary.LittleEndian.Uint32(sample.Scales.Global))
		}
	}); err != nil {
		return t, err
	}
	kind, err := kindOf(sample)
	if err != nil {
		return t, err
	}
	if kernels.Layouts[kind].ScaleBytes == 0 {
		sample.Scales, global = quant.Scales{}, 1
	}
	t = newTiling(kind, s.Rows, s.Cols, sample.Scales.BlockCols)
	address, err := w.take(t.codeBytes() + t.scaleBytes())
	if err != nil {
		return t, err
	}
	w.matrix = t.matrix(address, 1)
	w.matrix.Global, w.matrix.Divide = global, kernels.FlagOf(sample.Scales.Divide)
	if columns := t.columns(order); columns != nil {
		address, err = uploadTo(&w.resourceBase, columns)
		w.matrix.Form.Columns = kernels.Ptr[int32](address)
	}
	return t, err
}

// uploadRows sends a part as it is, and has the card put it into tiles.
func (b *Backend) uploadRows(m kernels.Matrix, t tiling, part quant.Matrix, first int) error {
	var addresses [3]kernels.Ptr[uint8]
	for i, data := range [][]byte{part.Data, part.Scales.Data, part.Zeros} {
		if len(data) == 0 {
			continue
		}
		memory, err := b.pool.takeHigh(len(data))
		if err != nil {
			return err
		}
		defer b.give(memory)
		if err := b.upload(memory.address, data); err != nil {
			return err
		}
		addresses[i] = kernels.Ptr[uint8](memory.address)
	}
	b.pack(t, kernels.PackArgs{
		Matrix: m, Codes: addresses[0], Scales: addresses[1], Zeros: addresses[2], First: int32(first), Rows: int32(part.Rows),
		RowStride: int64(len(part.Data) / part.Rows * 8 / kernels.Layouts[m.Kind].Bits), ColStride: 1,
		ScaleFormat: floatKinds[part.Scales.Format], BlockRows: int32(part.Scales.BlockRows),
	})
	return nil
}

func roundingOf(a quant.Activations, cols int) kernels.Rounding {
	r := kernels.Rounding{Scale: a.Scale, LeastScale: a.MinScale, Divide: kernels.FlagOf(a.Divide), PowerOfTwo: kernels.FlagOf(a.PowerOfTwo)}
	switch a.Format {
	case quant.MXFP4:
		r.Format, r.Group = kernels.MXFP4, int32(kernels.Layouts[kernels.MXFP4].BlockCols)
	case quant.NVFP4:
		r.Format, r.Group = kernels.NVFP4, int32(kernels.Layouts[kernels.NVFP4].BlockCols)
	case quant.FP8:
		r.Format, r.Group = kernels.FP8, int32(min(cmp.Or(a.Group, cols), cols))
	default:
		return kernels.Rounding{}
	}
	return r
}
