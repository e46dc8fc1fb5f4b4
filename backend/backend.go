// Package backend is the interface between models and devices. It has a few coarse operations, which work
// on memory that the device owns, and on batches of sequences of different lengths.
//
// Operations are queued and run in order. They return nothing, so an error in one, such as a wrong shape, is
// recorded as a fault. Later operations then do nothing, until [Backend.Sync] or [Backend.Read] returns
// the fault. Host slices are copied before a call returns.
//
// Every operation gives a token's row the same bits whatever other rows, or
// sequences, are in the call, and however many threads run it. Package
// backendtest checks that, with the rest of this contract.
//
// # Writing a backend
//
// Implement [Backend]. [Recurrent], [VariantRecurrent], [Picker] and [Bounded] are optional, and so is the Runner of
// package op, which declares all further operations. They are found by type assertion, so a
// wrapper that embeds the Backend interface hides them: embed the concrete type.
//
// Callers pass in the [Buffer] and [Resource] values that the backend gave them. One that is nil, released or
// another backend's must be a fault, and never a panic. To validate other arguments, use their Check
// methods, [CheckScripts] and [Tensor.InBounds]. [quant.Matrix.Floats]
// decodes a weight in any format, which is enough for a first version.
//
// # Matrix units
//
// Arithmetic is float32, except on a backend that uses a GPU's matrix units:
//
//   - MatMul, MatMulHeads and MixExperts round their inputs to BF16, ties to even, after
//     any [LoadOptions.Activations]. The experts' hidden values are rounded too. For a weight
//     that was packed to Int8 or Int4 at load, this replaces the rounding of its inputs to integers.
//   - Weights are not rounded, but MatMulHeads may round the values of a packed one to BF16.
//   - Sums are float32, but may truncate.
//   - Attend may round queries, and softmax weights relative to the largest so far, to BF16
//     for a BF16 cache, and to F16 for an F16 or FP8 one. The divisor sums unrounded
//     weights. Exponentials are good to 2⁻²², and subnormal ones may be 0.
package backend

import (
	"context"
	"sync"

	"github.com/eaglet/eaglet/internal/guard"
	"github.com/eaglet/eaglet/quant"
)

// ErrFault marks memory that could not be read, as when a mapped file is cut short.
var ErrFault = guard.ErrFault

// A Backend runs operations on one device. It is not safe for concurrent use:
// goroutines that share one hold its lock from their first operation to their Sync.
//
// Where an operation works on attention heads, a tensor has a row for each head
// of each token, token by token; [Tensor.Reshape] gives that view. A destination
// may be the same tensor as a source only where the method says so.
type Backend interface {
	// The lock is an ordinary mutex for callers. No method takes it.
	sync.Locker

	// Name describes the device, for people to read.
	Name() string
	// Close releases all that the backend holds. Further calls do nothing.
	Close() error

	// Load makes a weight. Without [LoadOptions.Copy], the matrix must stay valid
	// until the weight is released, since a backend may use it in place. One with
	// [quant.Matrix.Pitch] gives the same bits as its compact copy.
	Load(m quant.Matrix, opts LoadOptions) (Weight, error)
	// NewExperts makes a list for MixExperts, whose members must all have one shape.
	// A zero Expert stands for one that is held elsewhere; at least one must be present.
	NewExperts(experts []Expert) (Experts, error)
	// NewRotary makes a table for Rotate.
	NewRotary(table RotaryTable) (Rotary, error)
	// NewCache makes a paged cache, whose contents are undefined until stored.
	NewCache(layout CacheLayout) (Cache, error)
	// Plan prepares a batch once for the Rotate, Store and Attend of every layer.
	// Those need a batch with at least one new token. One that fails [Batch.Check] is a fault.
	Plan(batch Batch) Plan

	// Alloc returns a tensor of undefined values, cheaply enough for every pass.
	Alloc(rows, cols int) Tensor
	// Free gives back tensors from Alloc, once queued work is done with them.
	// It ignores a zero Tensor.
	Free(tensors ...Tensor)
	// Write fills dst from values, row by row.
	Write(dst Tensor, values []float32)
	// Read waits as Sync does, and copies src into values, row by row.
	Read(ctx context.Context, src Tensor, values []float32) error
	// Sync waits for queued work, and returns and clears its first fault. If there is no fault,
	// it returns the error of ctx, if that has ended.
	Sync(ctx context.Context) error

	// Embed sets row i of dst to row ids[i] of a table that was not packed to integers at load.
	Embed(dst Tensor, table Weight, ids []int)
	// Gather sets row i of dst to row rows[i] of src.
	Gather(dst, src Tensor, rows []int)
	// Copy sets dst to src.
	Copy(dst, src Tensor)
	// Sum adds terms in order, ((t₀ + t₁) + t₂)…, and sets dst to their sum or, with
	// accumulate, adds it to dst. Term i is the dst.Rows rows of parts from i·dst.Rows
	// on. If parts has no rows, the sum is 0. It must not overlap dst.
	Sum(dst, parts Tensor, accumulate bool)
	// RMSNorm sets each row of dst to scale·x/sqrt(mean(x²) + epsilon), where x is
	// that row of src. dst may be src.
	RMSNorm(dst, src Tensor, scale Weight, epsilon float32)
	// SwiGLU sets dst to silu(gate)·up. dst may be gate.
	SwiGLU(dst, gate, up Tensor)
	// MatMul multiplies x by the transpose of each product's weight. No two of
	// x and the destinations may overlap.
	MatMul(x Tensor, products ...Product)
	// MatMulHeads multiplies each head's row of x by that head's part of a weight
	// that was not packed to integers at load.
	MatMulHeads(dst, x Tensor, weight Weight, heads Heads)

	// Route chooses each token's experts from its row of logits. bias is a vector or
	// nil. NaN in a row, or NaN or +∞ in the bias, makes all the row's weights NaN.
	Route(dst Choices, logits Tensor, bias Weight, routing Routing)
	// MixExperts adds to each row of dst the weighted outputs of that token's
	// experts, which are first summed in ascending order. It reads no other expert.
	// One that is absent adds nothing, whatever its weight. dst must not overlap x.
	// Only the device sees the ids, so bad ones need not stop later work: the next
	// Sync reports them, and all results from this call until then are undefined.
	MixExperts(dst, x Tensor, experts Experts, choices Choices)

	// Rotate rotates each head of x in place, by its token's position. x has two columns
	// for each of the table's frequencies.
	Rotate(x Tensor, rotary Rotary, plan Plan)
	// Store puts the plan's new tokens into one layer of a cache. keys has KeyDim columns
	// and values ValueDim, but a latent cache takes a zero Tensor for values.
	Store(at CacheLayer, keys, values Tensor)
	// Recall reads back into dst the keys that were stored in a latent cache for the plan's
	// new tokens. In FP8, each value is its code times the scale.
	Recall(dst Tensor, at CacheLayer)
	// Attend sets dst to softmax(scale·queries·keysᵀ)·values, over the stored
	// tokens that each new token sees. Consecutive query heads share a cache head.
	// queries has KeyDim columns, and dst ValueDim. The scale must be positive.
	Attend(at CacheLayer, dst, queries Tensor, scale float32)
	// MoveSlots copies tokens within a cache, in all its layers, one after another.
	MoveSlots(cache Cache, moves []Move)
}

// A Resource is something that a backend holds until Release, or until the backend is closed.
// Work that was queued before Release may still use it. Releasing it again does nothing.
type Resource interface{ Release() }

// A Weight is a matrix or vector, kept in whatever layout suits the backend.
type Weight interface {
	Resource
	// Shape returns the size of the matrix. A vector has one row.
	Shape() (rows, cols int)
}

// LoadOptions adjusts [Backend.Load]. The zero value keeps a weight exact.
type LoadOptions struct {
	// Quantize packs the weight at load, unless it is packed already. MXFP4, NVFP4 and
	// FP8 follow [quant.Quantize]. Int8 and Int4 follow [quant.RoundInt8] and
	// [quant.RoundInt4], and with either one the activations are rounded by RoundInt8.
	// A format that the backend lacks gives [errors.ErrUnsupported].
	Quantize quant.Format
	// Activations rounds what MatMul and MixExperts multiply by the weight.
	Activations quant.Activations
	// Arithmetic may let the backend round those further.
	Arithmetic Arithmetic
	// Copy says that the matrix is valid only during the call, so the backend
	// must keep a compact copy of all that it needs. It changes no result.
	Copy bool
	// Consumed, if set, is called with parts of the matrix's data and scales that were copied
	// and will not be read again. With [quant.Matrix.Pitch] they span the other
	// columns too, which another weight may still be using.
	Consumed func(data []byte)
	// Evict is set for a matrix that lies in a mapped file. It drops part of the matrix from the process's
	// memory, and leaves it readable. A backend may then copy the weight into a faster form at any time,
	// and evict the original. It may call Evict from any goroutine until the weight is released.
	Evict func(data []byte)
}

// A Product is one result of [Backend.MatMul]: Dst is set to the input times the transpose of Weight.
type Product struct {
	Dst    Tensor
	Weight Weight
	// Bias, if set, is a vector that is added to each row.
	Bias Weight
	// Accumulate adds the result to Dst instead of replacing it.
	Accumulate bool
}

// Heads splits a weight's rows into Count equal blocks, and selects rows From up
// to To of each.
type Heads struct {
	Count, From, To int
	// Transposed makes the selected rows the inputs, and the columns the outputs.
	Transposed bool
}

// A RotaryTable defines a rotary position embedding: at position p, pair i turns
// by p·Frequencies[i], that product being rounded to float32 as in training.
type RotaryTable struct {
	Frequencies []float32
	// Scale multiplies the cosine and the sine. It is usually 1, and never 0.
	Scale float32
	// Adjacent pairs values 2i and 2i+1. Otherwise i pairs with i + len(Frequencies).
	Adjacent bool
}

// A Rotary is a [RotaryTable] on a backend.
type Rotary interface{ Resource }
