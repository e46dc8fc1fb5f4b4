// Package cpu is a [backend.Backend] on the processor. It has generated AVX2, AVX-512 and NEON kernels, and
// portable ones in plain Go, and chooses among them at run time. Instruction sets sum in different orders,
// so their results differ in the last bits.
//
// # Weights
//
// Weights are multiplied where they lie, so a mapped checkpoint is not read at load and may be larger than
// memory. Nothing is rounded, and no weight is moved, unless [backend.LoadOptions] allows it.
//
// Under [backend.ArithmeticAuto], mapped weights are repacked into a faster layout as they are used, if the
// repacked model would fit twice in the memory that the process may use. BF16 shrinks to 12 bits without loss.
// Repacking delays no token by much more than half a second, so a model reaches its full speed only after
// some passes; see [Options.RepackAtOnce]. It never changes a result. Weights with zero points, and those that
// were copied at load, are not repacked.
//
// Some shapes miss the dot product instructions and run in float32: 4-bit groups that do not line up with groups
// of 32, and FP8 whose scale changes within 128 columns or whose width is no multiple of 32. Groups that are no
// power of two, and FP8 groups narrower than eight vectors, are several times slower still.
//
// Packed weights and cache pages lie outside the Go heap, so they do not raise the garbage collector's threshold.
// A cache page takes memory only once it is used.
//
// # Threads
//
// Workers spin for at most 50 µs between operations, and yield every millisecond even within one,
// so the rest of your program keeps running.
//
// # Replacing an operation
//
// Embed *Backend in your own type, and override the method. Use Read and Write to reach a tensor's values, and
// [Backend.Fail] to report a fault. The methods do not call each other, so replacing MatMul leaves MixExperts as it is.
package cpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"sync"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
)

const maxThreads = 1024

// Instructions names an instruction set.
type Instructions string

// These are the instruction sets. Under [backend.ArithmeticAuto], all but Portable multiply 4-bit weights by integer
// dot products. Those use VNNI, AVX-VNNI or SDOT where the processor has it, and give the same bits where it does not.
const (
	// Portable is plain Go, and several times slower. It serves other processors, and the purego build tag.
	Portable Instructions = "portable"
	// AVX2 also needs FMA and BMI2.
	AVX2 Instructions = "avx2"
	// AVX512 needs AVX-512 F, BW, DQ and VL.
	AVX512 Instructions = "avx512"
	// AVX512BF16 also needs BF16, VNNI and VBMI. It differs from AVX512 only under [backend.ArithmeticAuto],
	// where it uses BF16 dot products for BF16 and FP8 weights, and for attention.
	AVX512BF16 Instructions = "avx512-bf16"
	// NEON runs on any arm64 processor.
	NEON Instructions = "neon"
	// NEONBF16 needs arm64 with BF16, on Linux or macOS. It differs from NEON only under [backend.ArithmeticAuto],
	// where it uses BF16 dot products for BF16 weights, and for attention.
	NEONBF16 Instructions = "neon-bf16"
)

// Available returns the instruction sets that this machine can run, fastest first.
func Available() []Instructions {
	var names []Instructions
	for _, set := range availableKernels() {
		names = append(names, set.instructions)
	}
	return names
}

// Options configures a [Backend]. The zero value uses all of the machine.
type Options struct {
	// Threads, up to 1024, defaults to GOMAXPROCS.
	Threads int
	// Instructions defaults to the fastest that is [Available].
	Instructions Instructions
	// RepackAtOnce repacks each weight when it is first multiplied, however long that delays a token.
	// By default the work is spread over the first tokens. Results are the same either way.
	RepackAtOnce bool

	_ [0]func() // no ==, so that fields of any type can be added
}

// A Backend runs each operation before it returns, on the calling goroutine and
// on workers of its own. Close stops those, and frees weights and caches.
type Backend struct {
	sharing  sync.Mutex
	kernels  *kernelSet
	pool     *pool // nil once closed
	arena    arena
	repacker repacker
	spare    [][]float32 // freed buffers, shortest first
	lent     [][]float32 // to the operation in progress
	inputs   []*input    // likewise
	err      error       // the first fault since the last Sync
}

var _ backend.Backend = (*Backend)(nil)

var errClosed = errors.New("the backend is closed")

// New starts a backend.
func New(opts Options) (*Backend, error) {
	if opts.Threads < 0 || opts.Threads > maxThreads {
		return nil, fmt.Errorf("the number of threads is %d; it must be from 0 to %d", opts.Threads, maxThreads)
	}
	available := Available()
	chosen := slices.Index(available, cmp.Or(opts.Instructions, available[0]))
	if chosen < 0 {
		return nil, fault.Errorf(errors.ErrUnsupported, "there is no instruction set %q on this machine, which has %v", opts.Instructions, available)
	}
	kernels := availableKernels()[chosen]
	return &Backend{kernels: kernels, repacker: newRepacker(opts.RepackAtOnce), pool: newPool(cmp.Or(opts.Threads, runtime.GOMAXPROCS(0)), kernels)}, nil
}

// Lock implements [backend.Backend].
func (b *Backend) Lock() { b.sharing.Lock() }

// Unlock implements [backend.Backend].
func (b *Backend) Unlock() { b.sharing.Unlock() }

// Name implements [backend.Backend].
func (b *Backend) Name() string {
	if b.pool == nil {
		return "cpu (closed)"
	}
	return fmt.Sprintf("cpu (%s, threads: %d)", b.kernels.instructions, len(b.pool.workers))
}

// Close implements [backend.Backend].
func (b *Backend) Close() error {
	if b.pool == nil {
		return nil
	}
	b.pool.close()
	b.pool, b.spare, b.err = nil, nil, errClosed
	return b.arena.close()
}

// Sync implements [backend.Backend].
func (b *Backend) Sync(ctx context.Context) error {
	err := cmp.Or(b.err, ctx.Err())
	if b.pool != nil {
		b.err = nil
	}
	return err
}

// Fail records a fault as an operation does: later ones do nothing until Sync or Read returns it.
// It is for a wrapper that replaces an operation, and must pass on its own fault or one from Read.
// It does nothing if err is nil, or if a fault is waiting.
func (b *Backend) Fail(err error) { b.err = cmp.Or(b.err, err) }

// require records a fault unless ok, and reports whether the operation may go on.
func (b *Backend) require(ok bool, fault string) bool {
	if !ok && b.err == nil {
		b.err = errors.New(fault)
	}
	return b.err == nil
}

// parallel runs work for each chunk on any of the workers, and records a fault.
func (b *Backend) parallel(chunks int, work func(w *worker, chunk int)) {
	if b.err == nil {
		b.err = b.pool.run(chunks, work)
	}
}

// eachRow runs work for each row, and gives each worker enough rows to repay handing them over.
func (b *Backend) eachRow(rows, cols int, work func(w *worker, row int)) {
	const chunkValues = 4096
	perChunk := ceilDiv(chunkValues, max(cols, 1))
	b.parallel(ceilDiv(rows, perChunk), func(w *worker, chunk int) {
		for row := chunk * perChunk; row < min(rows, (chunk+1)*perChunk); row++ {
			work(w, row)
		}
	})
}

// An ownership is the part of each resource that says whose it is.
type ownership struct{ owner *Backend }

// Release implements [backend.Resource].
func (o *ownership) Release() { o.owner = nil }

// releaseWith also frees the resource's memory, the first time only.
func (o *ownership) releaseWith(blocks []block) {
	if o.owner != nil {
		for _, b := range blocks {
			o.owner.arena.give(b)
		}
		o.Release()
	}
}

func (o *ownership) heldBy(b *Backend) bool { return o.owner == b }

// held returns the backend's own form of a resource, or records a fault and returns an empty one.
func held[T any, P interface {
	*T
	heldBy(*Backend) bool
}](b *Backend, resource any) P {
	own, ok := resource.(P)
	if !ok || !own.heldBy(b) {
		b.require(false, "an argument ("+reflect.TypeFor[T]().Name()+") is missing, released, or from another backend")
	}
	if b.err != nil {
		return new(T)
	}
	return own
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, b int) int { return ceilDiv(a, b) * b }
