// Package backendtest checks an implementation of [backend.Backend] against the
// interface's contract, in the manner of testing/fstest.
package backendtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/attempt"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// Options adjusts [Check]. The zero value runs all parts, and demands float32 arithmetic.
type Options struct {
	// MatrixUnits demands the arithmetic of a GPU's matrix units instead, as package backend defines it.
	MatrixUnits bool
	// Only, if set, is a regular expression that chooses among the names of [Parts].
	// It is an error if it leaves nothing to run. A name has the operation that it tests,
	// as in "SwiGLU/in place" and "misuse/SwiGLU". The whole check takes the CPU several seconds.
	Only string
	// Report, if set, is called after each part, with its fault or nil.
	Report func(part string, err error)
}

// Check returns the faults that it finds in b, one line for each part that fails:
//
//   - Every operation agrees with a float64 reference, to within float32 rounding,
//     for every weight and cache format, and touches nothing outside its views.
//   - A token's row has the same bits alone and in any batch, in a tree and in a
//     chain, and however its prompt was cut into passes.
//   - NaN reaches the results that depend on it, and no others. Unused memory is
//     filled with it, and so are experts that no token chooses.
//   - A matrix with a pitch, or one that is copied and then overwritten, gives the bits
//     of the compact one.
//   - With [backend.ArithmeticAuto], in the parts named like "MatMul/auto/bf16", all of that
//     holds to within the rounding that it permits. Matrix units must ignore it.
//   - Misuse is an error at the next Sync, and never a panic.
//   - A [backend.Picker] picks the same tokens as the host.
//   - A [backend.Recurrent] gives a token's output and state the same bits by any
//     script that reaches it, in float32 even with matrix units. So does each [backend.DeltaVariant], if it runs those.
//   - An [op.Runner] meets all of this on the examples of each operation that it lists. A fused one
//     gives the bits of its unfused form.
//   - An [op.Repeater] gives the bits of the work that it stands in for.
//
// Its inputs are the same on every run. It releases all that it makes, and leaves
// b open. If ctx ends, it returns the context's error alone.
func Check(ctx context.Context, b backend.Backend, opts Options) error {
	if b == nil {
		return errors.New("no backend")
	}
	only, err := regexp.Compile(opts.Only)
	if err != nil {
		return err
	}
	parts := slices.DeleteFunc(partsFor(b), func(p part) bool { return !only.MatchString(p.name) })
	if len(parts) == 0 {
		return fmt.Errorf("no part of the check matches %q", opts.Only)
	}
	var faults []error
	for _, part := range parts {
		fault := part.check(&probe{Backend: b, ctx: ctx, random: rand.New(rand.NewPCG(1, 2)), matrixUnits: opts.MatrixUnits})
		if err := ctx.Err(); err != nil {
			return err
		}
		if opts.Report != nil {
			opts.Report(part.name, fault)
		}
		faults = append(faults, fault)
	}
	return errors.Join(faults...)
}

// Parts returns the names of the parts that [Check] runs on b, in order. No part
// depends on another, so they may be shared out among several backends of one kind.
func Parts(b backend.Backend) (names []string) {
	for _, part := range partsFor(b) {
		names = append(names, part.name)
	}
	return names
}

// A part is a check that can fail without stopping the others. Its name starts
// with the operation that it tests.
type part struct {
	name string
	run  func(*probe)
}

var floatFormats = []quant.Format{quant.F32, quant.F16, quant.BF16}

// byFormat returns a part for each format, whose name ends with that.
func byFormat(name string, check func(*probe, quant.Format), formats ...quant.Format) (parts []part) {
	for _, format := range formats {
		parts = append(parts, part{name + "/" + string(format), func(p *probe) { check(p, format) }})
	}
	return parts
}

func partsFor(b backend.Backend) []part {
	parts := slices.Concat(memoryParts(), rowParts(), sumParts(), matMulParts(), packedParts(), loadParts(), routeParts(),
		expertParts(), rotateParts(), attentionParts(), contextParts(), recallParts(), misuseParts())
	if _, ok := b.(backend.Picker); ok {
		parts = append(parts, pickParts()...)
	}
	if _, ok := b.(backend.Recurrent); ok {
		parts = slices.Concat(parts, recurParts(), recurMisuseParts())
	}
	if backend.CheckDeltaVariants(b) == nil {
		parts = append(parts, variantParts()...)
	}
	if r, ok := b.(op.Runner); ok {
		parts = append(parts, opParts(r.Ops())...)
	}
	if _, ok := b.(op.Repeater); ok {
		parts = append(parts, repeatParts()...)
	}
	return append(parts, autoParts(parts)...)
}

// check returns a fault that starts with the part's name, or nil.
func (part part) check(p *probe) error {
	fault := attempt.Run(func() {
		part.run(p)
		p.sync()
	})
	if cleanup := attempt.Run(p.close); fault == nil {
		fault = cleanup
	}
	if fault == nil {
		return nil
	}
	if p.stage != "" {
		part.name += " (" + p.stage + ")"
	}
	return fmt.Errorf("%s: %w", part.name, fault)
}
