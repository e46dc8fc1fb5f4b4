package main

import (
	"bytes"
	"cmp"
	"errors"
	"math/rand/v2"
	"os"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// codeBytes is far more than a processor's caches hold.
const codeBytes = 1 << 30

// weights cuts matrices from a mapped file, as a checkpoint's are, until it must start over.
type weights struct {
	backend.Backend
	path  string
	files *safetensors.Checkpoint
	next  map[string]int
	err   error
}

// scaleBytes gives each format of scales a small value.
var scaleBytes = map[quant.Format][]byte{quant.BF16: {0, 0x3b}, quant.F32: {0, 0, 0, 0x39}, quant.FP8: {0x08}, quant.E8M0: {120}}

func mapWeights(b backend.Backend) (*weights, error) {
	codes := make([]byte, codeBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(codes)
	for i, code := range codes {
		if code&0x7f == 0x7f { // NaN in FP8
			codes[i]--
		}
	}
	tensors := []safetensors.Tensor{{Name: "codes", DType: safetensors.U8, Shape: []int{len(codes)}, Data: codes}}
	for format, value := range scaleBytes {
		scales := bytes.Repeat(value, codeBytes/8/len(value))
		tensors = append(tensors, safetensors.Tensor{Name: string(format), DType: safetensors.U8, Shape: []int{len(scales)}, Data: scales})
	}
	file, err := os.CreateTemp("", "bench-kimi-*.safetensors")
	if err != nil {
		return nil, err
	}
	w := &weights{Backend: b, path: file.Name(), next: map[string]int{}}
	if err = errors.Join(safetensors.Write(file, tensors, nil), file.Sync(), file.Close()); err == nil {
		w.files, err = safetensors.Open(w.path)
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(w.path))
	}
	return w, nil
}

func (w *weights) close() error { return errors.Join(w.files.Close(), os.Remove(w.path)) }

func (w *weights) cut(name string, size int) []byte {
	t, _ := w.files.Tensor(name)
	if w.next[name]+size > len(t.Data) {
		w.next[name] = 0
	}
	w.next[name] += size
	return t.Data[w.next[name]-size : w.next[name]]
}

// matrix loads a weight with the scales that Kimi's checkpoints have in that format, and returns its size.
func (w *weights) matrix(format quant.Format, rows, cols int) (backend.Weight, int) {
	m := quant.Matrix{Format: format, Rows: rows, Cols: cols, Scales: map[quant.Format]quant.Scales{
		quant.Int4:  {Format: quant.BF16, BlockRows: 1, BlockCols: 32},
		quant.MXFP4: {Format: quant.E8M0, BlockRows: 1, BlockCols: 32},
		quant.NVFP4: {Format: quant.FP8, BlockRows: 1, BlockCols: 16, Global: []byte{0, 0, 0, 0x3f}},
		quant.FP8:   {Format: quant.F32, BlockRows: 1, BlockCols: cols},
	}[format]}
	down, across := m.Blocks()
	m.Data, m.Scales.Data = w.cut("codes", rows*m.RowBytes()), w.cut(string(m.Scales.Format), down*across*m.Scales.Format.FloatBytes())
	return w.load(m), len(m.Data) + len(m.Scales.Data)
}

func (w *weights) load(m quant.Matrix) backend.Weight {
	weight, err := w.Load(m, backend.LoadOptions{})
	w.err = cmp.Or(w.err, err)
	return weight
}

// filled returns a tensor whose value in each column is given.
func (w *weights) filled(rows, cols int, value func(col int) float32) backend.Tensor {
	t, values := w.Alloc(rows, cols), make([]float32, rows*cols)
	for i := range values {
		values[i] = value(i % cols)
	}
	w.Write(t, values)
	return t
}

func gaussian(int) float32 { return float32(rand.NormFloat64()) }
