package parallel

import (
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/operand"
	"github.com/eaglet/eaglet/backend/op"
)

// This file carries any operation of package op to the ranks, by its operands alone.

var _ op.Runner = (*front)(nil)

func opsOf(b backend.Backend) []op.Op {
	if r, ok := b.(op.Runner); ok {
		return r.Ops()
	}
	return nil
}

// codeOf names an operation in a program. It covers the names of the operands too, so that
// ranks from different builds cannot mistake each other's.
func codeOf(zero op.Op) int { return int(crc32.ChecksumIEEE(fmt.Appendf(nil, "%#v", zero))) }

// offer takes those of rank 0's operations that every rank has.
func (f *front) offer(ops []op.Op) {
	f.opCodes = make(map[reflect.Type]int)
	for _, o := range ops {
		code := codeOf(o)
		if f.Dry() || !slices.ContainsFunc(f.devices, func(d device) bool { return !slices.Contains(d.Ops, code) }) {
			f.ops, f.opCodes[reflect.TypeOf(o)] = append(f.ops, o), code
		}
	}
}

func (f *front) Ops() []op.Op { return slices.Clone(f.ops) }

// RunOp runs an operation on each rank of one stage, with that rank's slices. The stage is that
// of its cache layer, or else of its weights, or else of its sources.
func (f *front) RunOp(o op.Op) {
	code, ok := f.opCodes[reflect.TypeOf(o)]
	if !ok {
		f.fail(op.Check(f, o))
		return
	}
	call, err := operand.CopyOf(o)
	if !f.fail(err) {
		return
	}
	var written, read tensors
	var sizes op.Sizes
	var owners stages
	args := []int{code}
	for _, each := range call.Operands {
		switch v := each.Value.(type) {
		case *backend.Tensor:
			if each.Written {
				written = append(written, *v)
			} else {
				read = append(read, *v)
			}
			args = appendTensor(args, *v)
		case *backend.CacheLayer:
			stage, site := f.site(*v, nil)
			owners, args = owners|only(stage), append(args, site...)
			sizes.Cache, sizes.Tokens = held[cache](f, v.Cache).layout, held[batchPlan](f, v.Plan).tokens
		case *backend.Weight:
			w := f.local(*v)
			owners, args = owners|only(w.stage), append(args, w.id)
		case *int:
			args = append(args, *v)
		case *float32:
			args = append(args, bitsOf(*v))
		case *bool:
			args = append(args, flag(*v))
		}
	}
	if owners == 0 {
		owners = only(f.home(append(read, written...)...))
	}
	stage := owners.last()
	if !f.require(owners == only(stage), "the operands of one operation are on different stages") || !f.prepare(stage, written, read) {
		return
	}
	if err := o.Validate(sizes); err != nil {
		f.fail(fmt.Errorf("parallel: %T: %w", o, err))
		return
	}
	f.emit(stage, opRun, args...)
	f.countOp(stage, o, call)
}

// runOp reads what RunOp wrote.
func (w *worker) runOp() {
	call, _ := operand.CopyOf(w.ops[w.int()]) // rank 0 has copied one of this type
	for _, each := range call.Operands {
		switch v := each.Value.(type) {
		case *backend.Tensor:
			*v = w.tensor()
		case *backend.CacheLayer:
			*v = w.cacheLayer()
		case *backend.Weight:
			*v = w.weight()
		case *int:
			*v = w.int()
		case *float32:
			*v = w.float()
		case *bool:
			*v = w.flag()
		}
	}
	op.Run(w.backend, call.Op().(op.Op))
}
