// Package backendtest checks an implementation of [backend.Backend] against the
// interface's contract, in the manner of testing/fstest.
package backendtest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// Check returns the faults that it finds in b, one line for each part that fails:
//
//   - Every operation agrees with a float64 reference, to within float32 rounding,
//     for every weight and cache format, and touches nothing outside its views.
//   - A token's row has the same bits alone and in any batch, in a tree and in a
//     chain, and however its prompt was cut into passes.
//   - NaN reaches the results that depend on it, and no others. Unused memory is
//     filled with it, and so are experts that no token chooses.
//   - Misuse is an error at the next Sync, and never a panic.
//
// Its inputs are the same on every run. It releases all that it makes, and leaves
// b open. If ctx ends, it returns the context's error alone.
func Check(ctx context.Context, b backend.Backend) error {
	return checkParts(ctx, b, allParts())
}

// A part is a check that can fail without stopping the others. Its name starts
// with the operation that it tests.
type part struct {
	name string
	run  func(*probe)
}

var floatFormats = []quant.Format{quant.F32, quant.F16, quant.BF16}

func allParts() []part {
	return slices.Concat(memoryParts(), rowParts(), matMulParts(), packedParts(), routeParts(), expertParts(),
		rotateParts(), attentionParts(), misuseParts())
}

func checkParts(ctx context.Context, b backend.Backend, parts []part) error {
	var faults []error
	for _, part := range parts {
		p := newProbe(ctx, b)
		fault := attempt(func() {
			part.run(p)
			p.sync()
		})
		if cleanup := attempt(p.close); fault == nil {
			fault = cleanup
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if fault == nil {
			continue
		}
		if p.stage != "" {
			part.name += " (" + p.stage + ")"
		}
		faults = append(faults, fmt.Errorf("%s: %w", part.name, fault))
	}
	return errors.Join(faults...)
}

// attempt returns the failure that ended run. A panic of the backend's is one too.
func attempt(run func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.err
		default:
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	run()
	return nil
}
