package backendtest

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
)

// plantedOps is the CPU with a defect in one operation.
type plantedOps struct {
	*cpu.Backend
	window func(b *plantedOps, o op.Attention)
	scale  func(b *plantedOps, o op.Scale)
	batch  backend.Batch // the last that was planned
	helper faulty
}

func (b *plantedOps) Plan(batch backend.Batch) backend.Plan {
	b.batch = slices.Clone(batch)
	for i, s := range batch {
		b.batch[i].Pages, b.batch[i].Parents = slices.Clone(s.Pages), slices.Clone(s.Parents)
	}
	return b.Backend.Plan(batch)
}

func (b *plantedOps) RunOp(o op.Op) {
	if a, ok := o.(op.Attention); ok && b.window != nil {
		b.window(b, a)
	} else if s, ok := o.(op.Scale); ok && b.scale != nil {
		b.scale(b, s)
	} else if o != nil || b.window != nil || b.scale != nil {
		b.Backend.RunOp(o)
	}
}

// touch multiplies by zero what a token at some index of the first sequence stored, as a mask would.
func (b *plantedOps) touch(o op.Attention, index int) {
	if b.Backend.RunOp(o); index < 0 {
		return
	}
	all := o
	all.Dst, all.Window = b.Alloc(o.Dst.Rows, o.Dst.Cols), b.batch[0].Committed+1-index
	b.Backend.RunOp(all)
	b.Backend.RunOp(op.Scale{Dst: o.Dst, Src: all.Dst, Accumulate: true})
}

func (b *plantedOps) nudged(dst tensor) { b.Copy(dst, b.helper.changed(dst, nudge)) }

func TestCheckCatchesDefectsInOperations(t *testing.T) {
	type planted = plantedOps
	widened := func(by int) func(*planted, op.Attention) {
		return func(b *planted, o op.Attention) {
			o.Window += by
			b.Backend.RunOp(o)
		}
	}
	for name, test := range map[string]struct {
		planted
		part, complaint string
	}{
		"a window too long":  {planted{window: widened(1)}, "Attention/GQA over 32/chunks", wrongValue},
		"a window too short": {planted{window: widened(-1)}, "Attention/latent over 5/tree", wrongValue},
		"takes no window":    {planted{window: widened(1)}, "misuse/Attention/a negative window", "no fault was reported"},
		"masks a freed page": {planted{window: func(b *planted, o op.Attention) { b.touch(o, 0) }},
			"Attention/sharp MQA over 150/late", "is NaN"},
		"masks the slot before": {planted{window: func(b *planted, o op.Attention) { b.touch(o, b.batch[0].Committed-o.Window) }},
			"Attention/latent over 37/late", "is NaN"},
		"differs from Attend": {planted{window: func(b *planted, o op.Attention) {
			b.Backend.RunOp(o)
			b.nudged(o.Dst)
		}}, "Attention/GQA over 32/chunks", sameBits},
		"differs in short passes": {planted{window: func(b *planted, o op.Attention) {
			if b.Backend.RunOp(o); b.batch[0].New == 1 {
				b.nudged(o.Dst)
			}
		}}, "Attention/GQA over 3/late", passBits},
		"never accumulates": {planted{scale: func(b *planted, o op.Scale) {
			o.Accumulate = false
			b.Backend.RunOp(o)
		}}, "Scale/accumulate", wrongValue},
		"is one bit off": {planted{scale: func(b *planted, o op.Scale) {
			b.Backend.RunOp(o)
			b.nudged(o.Dst)
		}}, "Scale/set", wrongValue},
		"clears its destination first": {planted{scale: func(b *planted, o op.Scale) {
			if !o.Accumulate {
				b.Sum(o.Dst, o.Dst.Slice(0, 0), false)
			}
			b.Backend.RunOp(o)
		}}, "Scale/set in place", wrongValue},
		"scales its source": {planted{scale: func(b *planted, o op.Scale) {
			b.Backend.RunOp(o)
			b.Backend.RunOp(op.Scale{Dst: o.Src, Src: o.Src, Factor: 2})
		}}, "Scale/by zero", strayWrite},
		"trims its source": {planted{scale: func(b *planted, o op.Scale) {
			o.Src.Rows = min(o.Src.Rows, o.Dst.Rows)
			b.Backend.RunOp(o)
		}}, "misuse/Scale", "it lacks a row"},
		"ignores nil": {planted{}, "misuse/RunOp", "no fault was reported"},
	} {
		t.Run(name, func(t *testing.T) {
			b := &test.planted
			b.Backend = correct(t).(*cpu.Backend)
			b.helper.Backend = b.Backend
			require.ErrorContains(t, checkOnly(t, b, test.part, false), test.complaint)
		})
	}
}

func TestOnlyListedOperationsAreChecked(t *testing.T) {
	b := correct(t)
	require.Contains(t, Parts(b), "Scale/set")
	require.NotContains(t, Parts(&faulty{Backend: b}), "Scale/set")
}

// plantedFusion is the CPU with a kernel for a fused operation, which is its unfused form and then a defect.
type plantedFusion struct {
	*cpu.Backend
	defect func(b *cpu.Backend, o op.Op)
}

func (b plantedFusion) Ops() []op.Op { return []op.Op{op.SumNorm{}, op.LatentAttend{}} }

func (b plantedFusion) RunOp(o op.Op) {
	if fused, ok := o.(op.Fused); ok {
		fused.Unfused(b.Backend)
		b.defect(b.Backend, o)
	}
}

func TestCheckCatchesDefectsInFusedOperations(t *testing.T) {
	nudged := func(b *cpu.Backend, dst tensor) { b.Copy(dst, (&faulty{Backend: b}).changed(dst, nudge)) }
	const sumNorm, latent = "SumNorm/of two", "LatentAttend/unturned/tree"
	for part, defects := range map[string]map[string]func(*cpu.Backend, op.Op){
		sumNorm: {
			unfusedBits: func(b *cpu.Backend, o op.Op) { nudged(b, o.(op.SumNorm).Normed) },
			"in the whole batch": func(b *cpu.Backend, o op.Op) {
				if dst := o.(op.SumNorm).Dst; dst.Rows == 4 {
					nudged(b, dst)
				}
			},
		},
		latent: {
			unfusedBits: func(b *cpu.Backend, o op.Op) { nudged(b, o.(op.LatentAttend).Dst) },
			"in the cache": func(b *cpu.Backend, o op.Op) {
				a := o.(op.LatentAttend)
				doubled := b.Alloc(a.Keys.Rows, a.Keys.Cols)
				b.RunOp(op.Scale{Dst: doubled, Src: a.Keys, Factor: 2})
				b.Store(a.At, doubled, tensor{})
			},
		},
	} {
		require.NoError(t, checkOnly(t, plantedFusion{correct(t).(*cpu.Backend), func(*cpu.Backend, op.Op) {}}, part, false))
		for complaint, defect := range defects {
			require.ErrorContains(t, checkOnly(t, plantedFusion{correct(t).(*cpu.Backend), defect}, part, false), complaint)
		}
	}
}

// A forgetful backend takes a routine for done if it has seen its key.
type forgetful struct {
	backend.Backend
	seen map[any]bool
}

func (b forgetful) Repeat(r op.Routine, work func()) {
	if !b.seen[r.Key] {
		b.seen[r.Key] = true
		work()
	}
}

func TestCheckCatchesDefectsInRoutines(t *testing.T) {
	require.ErrorContains(t, checkOnly(t, forgetful{correct(t), map[any]bool{}}, "Repeat/other", false), "without a routine")
	require.ErrorContains(t, checkOnly(t, forgetful{correct(t), map[any]bool{}}, "misuse/Repeat", false), "no fault was reported")
}
