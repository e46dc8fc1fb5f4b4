package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/eaglet/eaglet/internal/guard"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

func (j *job) writeWeights(ctx context.Context, dir string, source source, p plan) (err error) {
	writer, err := safetensors.NewFolderWriter(dir, safetensors.FolderOptions{
		MaxShardBytes: int64(j.shardMB * 1e6), Metadata: map[string]string{"format": "pt"},
	})
	if err != nil {
		return err
	}
	// A source file that was truncated meanwhile explains any other error, and may cause no error itself.
	defer func() { err = errors.Join(cmp.Or(source.files.Check(), err), writer.Close()) }()

	tensors := source.sorted()
	var done, total int64
	for _, t := range tensors {
		total += int64(len(t.Data))
	}
	c := converter{source: source, plan: p, format: j.format, measured: map[string]float32{}}
	for i, t := range tensors {
		converted, err := c.convert(ctx, t)
		if err != nil {
			return err
		}
		for _, part := range converted {
			if err := writer.Add(part); err != nil {
				return err
			}
		}
		source.files.Evict(t)
		source.files.Evict(tensors[max(i-1, 0)]) // again, as reading a tensor maps its neighbours back in
		done += int64(len(t.Data))
		j.progress("quantizing", done, total)
	}
	return writer.Commit()
}

type converter struct {
	source   source
	plan     plan
	format   quant.Format
	measured map[string]float32
}

// convert returns what stands for t in the output.
func (c converter) convert(ctx context.Context, t safetensors.Tensor) ([]safetensors.Tensor, error) {
	group, quantized := c.plan.fusedWith[t.Name]
	if !quantized || c.format != quant.NVFP4 {
		group = []string{t.Name}
	}
	opts := quant.QuantizeOptions{Format: c.format}
	for _, name := range group {
		largest, err := c.largest(ctx, name)
		if err != nil {
			return nil, err
		}
		opts.Largest = max(opts.Largest, largest)
	}
	if !quantized {
		return []safetensors.Tensor{t}, nil
	}
	m, err := quant.FromTensor(t)
	if err != nil {
		return nil, err
	}
	parts, err := inParts(ctx, m, func(rows quant.Matrix) (quant.Matrix, error) { return quant.Quantize(rows, opts) })
	if err != nil {
		return nil, err
	}
	whole := parts[0]
	for _, part := range parts[1:] {
		whole.Rows += part.Rows
		whole.Data, whole.Scales.Data = append(whole.Data, part.Data...), append(whole.Scales.Data, part.Scales.Data...)
	}
	return quant.Tensors(strings.TrimSuffix(t.Name, ".weight"), whole)
}

// largest returns a tensor's largest magnitude, which must be finite, or 0 if it holds no floats.
func (c converter) largest(ctx context.Context, name string) (float32, error) {
	if largest, known := c.measured[name]; known {
		return largest, nil
	}
	t := c.source.tensors[name]
	if len(t.Shape) != 2 {
		t.Shape = []int{8 * len(t.Data) / t.DType.Bits(), 1}
	}
	m, err := quant.FromTensor(t)
	if err != nil || len(m.Data) == 0 {
		return 0, nil
	}
	parts, err := inParts(ctx, m, func(rows quant.Matrix) (float32, error) { return rows.Largest(), nil })
	if err != nil {
		return 0, err
	}
	largest := slices.Max(parts)
	if finite := largest <= math.MaxFloat32; !finite {
		return 0, fmt.Errorf("tensor %s holds NaN or infinity", name)
	}
	c.measured[name] = largest
	return largest, nil
}

// inParts calls work on runs of a mapped matrix's rows, on all cores, and returns the results in order.
func inParts[T any](ctx context.Context, m quant.Matrix, work func(rows quant.Matrix) (T, error)) ([]T, error) {
	const partValues = 1 << 16
	rows := max(partValues/m.Cols, 1)
	results := make([]T, (m.Rows+rows-1)/rows)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := 0; i < len(results) && ctx.Err() == nil; i++ {
		group.Go(func() (err error) {
			if fault := guard.Run(func() { results[i], err = work(m.Slice(i*rows, min((i+1)*rows, m.Rows))) }); fault != nil {
				return fmt.Errorf("the source cannot be read: %w", fault)
			}
			return err
		})
	}
	return results, cmp.Or(group.Wait(), context.Cause(ctx))
}
