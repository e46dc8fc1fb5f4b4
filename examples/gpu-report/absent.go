package main

import (
	"context"
	"sync"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/quant"
)

// absent is the backend of a rank without a card. It holds nothing, does nothing, and reads zeros.
type absent struct {
	sync.Mutex
	ops []op.Op
}

// silent is the [parallel.Direct] of such a rank.
type silent struct{ parallel.Collective }

func (silent) Exchange(_, _ []parallel.Transfer) error { return nil }

// An outline is a weight, a buffer or any other resource, with nothing but a shape.
type outline struct{ rows, cols int }

func (outline) Release()                  {}
func (o outline) Shape() (rows, cols int) { return o.rows, o.cols }
func (o outline) Len() int                { return o.rows * o.cols }

func (*absent) Name() string               { return "absent" }
func (*absent) Close() error               { return nil }
func (*absent) Sync(context.Context) error { return nil }
func (a *absent) Ops() []op.Op             { return a.ops }

func (*absent) Load(m quant.Matrix, _ backend.LoadOptions) (backend.Weight, error) {
	return outline{m.Rows, m.Cols}, nil
}
func (*absent) NewExperts([]backend.Expert) (backend.Experts, error)  { return outline{}, nil }
func (*absent) NewRotary(backend.RotaryTable) (backend.Rotary, error) { return outline{}, nil }
func (*absent) NewCache(backend.CacheLayout) (backend.Cache, error)   { return outline{}, nil }
func (*absent) Plan(backend.Batch) backend.Plan                       { return outline{} }

func (*absent) Alloc(rows, cols int) backend.Tensor {
	return backend.Tensor{Buffer: outline{rows, cols}, Rows: rows, Cols: cols, Stride: cols}
}

func (*absent) Read(_ context.Context, _ backend.Tensor, values []float32) error {
	clear(values)
	return nil
}

func (*absent) Free(...backend.Tensor)                                                 {}
func (*absent) Write(backend.Tensor, []float32)                                        {}
func (*absent) Embed(backend.Tensor, backend.Weight, []int)                            {}
func (*absent) Gather(_, _ backend.Tensor, _ []int)                                    {}
func (*absent) Copy(_, _ backend.Tensor)                                               {}
func (*absent) Sum(_, _ backend.Tensor, _ bool)                                        {}
func (*absent) RMSNorm(_, _ backend.Tensor, _ backend.Weight, _ float32)               {}
func (*absent) SwiGLU(_, _, _ backend.Tensor)                                          {}
func (*absent) MatMul(backend.Tensor, ...backend.Product)                              {}
func (*absent) MatMulHeads(_, _ backend.Tensor, _ backend.Weight, _ backend.Heads)     {}
func (*absent) Route(backend.Choices, backend.Tensor, backend.Weight, backend.Routing) {}
func (*absent) MixExperts(_, _ backend.Tensor, _ backend.Experts, _ backend.Choices)   {}
func (*absent) Rotate(backend.Tensor, backend.Rotary, backend.Plan)                    {}
func (*absent) Store(_ backend.CacheLayer, _, _ backend.Tensor)                        {}
func (*absent) Recall(backend.Tensor, backend.CacheLayer)                              {}
func (*absent) Attend(_ backend.CacheLayer, _, _ backend.Tensor, _ float32)            {}
func (*absent) MoveSlots(backend.Cache, []backend.Move)                                {}
func (*absent) Pick(_, _ backend.Tensor, _ backend.Weight, _ []backend.PickRule)       {}
func (*absent) Repeat(op.Routine, func())                                              {}
func (*absent) RunOp(op.Op)                                                            {}
