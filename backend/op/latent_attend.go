package op

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
)

// LatentAttend is the part of latent attention between its input projections and its output projection. It has two
// steps, [LatentAttend.StoreKeys] and [LatentAttend.AttendAbsorbed]. The first changes Queries and Keys in place.
type LatentAttend struct {
	// At is a layer of a latent cache with one head.
	At backend.CacheLayer `op:"dst"`
	// Dst and Queries have a row for each of a token's Heads. A query is PlainDim values, and then its rotary part.
	Dst     backend.Tensor `op:"dst"`
	Queries backend.Tensor `op:"dst"`
	// Keys has a row for each token: its latent vector, and then its rotary part.
	Keys            backend.Tensor `op:"dst"`
	Heads, PlainDim int
	// Norm and Epsilon are those of the latent vector's RMSNorm.
	Norm    backend.Weight
	Epsilon float32
	// Without Rotary, the rotary parts are not rotated.
	Rotary backend.Rotary `op:"optional"`
	// Up takes a latent vector to each head's PlainDim of key, and then its value.
	Up    backend.Weight
	Scale float32
	// Window is as in [Attention].
	Window int
}

// WindowTokens implements [Windowed].
func (a LatentAttend) WindowTokens() int { return a.Window }

func (a LatentAttend) latentDim() int { return a.Keys.Cols - (a.Queries.Cols - a.PlainDim) }

// Validate implements [Op].
func (a LatentAttend) Validate(sizes Sizes) error {
	c, q, latentDim := sizes.Cache, a.Queries, a.latentDim()
	normRows, normCols := a.Norm.Shape()
	upRows, upCols := a.Up.Shape()
	switch {
	case a.PlainDim < 1 || a.PlainDim >= q.Cols:
		return errors.New("the queries lack a plain part or a rotary part")
	case !c.Latent || c.Heads != 1 || c.KeyDim != a.Keys.Cols || c.ValueDim != latentDim:
		return errors.New("the cache is not latent with one head, or does not fit the keys")
	case sizes.Tokens == 0 || a.Keys.Rows != sizes.Tokens || a.Heads < 1 || q.Rows%a.Heads != 0 || q.Rows/a.Heads != sizes.Tokens || a.Dst.Rows != q.Rows:
		return errors.New("the rows do not fit the heads or the plan")
	case normRows != 1 || normCols != latentDim || upRows != a.Heads*(a.PlainDim+a.Dst.Cols) || upCols != latentDim:
		return errors.New("the weights do not fit the tensors")
	case !(a.Scale > 0):
		return errors.New("the scale is not positive")
	case a.Window < 0:
		return fmt.Errorf("the window has %d tokens", a.Window)
	}
	return nil
}

// Unfused implements [Fused].
func (a LatentAttend) Unfused(b backend.Backend) {
	a.StoreKeys(b)
	a.AttendAbsorbed(b)
}

// StoreKeys normalizes the latent vectors and rotates both rotary parts, all in place, and stores the keys.
func (a LatentAttend) StoreKeys(b backend.Backend) {
	latent := a.Keys.Columns(0, a.latentDim())
	b.RMSNorm(latent, latent, a.Norm, a.Epsilon)
	if a.Rotary != nil {
		b.Rotate(a.Keys.Columns(latent.Cols, a.Keys.Cols), a.Rotary, a.At.Plan)
		b.Rotate(a.Queries.Columns(a.PlainDim, a.Queries.Cols), a.Rotary, a.At.Plan)
	}
	b.Store(a.At, a.Keys, backend.Tensor{})
}

// AttendAbsorbed takes each head's query into the latent space, attends, and takes the result out again.
// Of Keys, it uses only the number of columns.
func (a LatentAttend) AttendAbsorbed(b backend.Backend) {
	q, latentDim := a.Queries, a.latentDim()
	absorbed, mixed := b.Alloc(q.Rows, a.Keys.Cols), b.Alloc(q.Rows, latentDim)
	defer b.Free(absorbed, mixed)
	b.MatMulHeads(absorbed.Columns(0, latentDim), q.Columns(0, a.PlainDim), a.Up, backend.Heads{Count: a.Heads, To: a.PlainDim, Transposed: true})
	b.Copy(absorbed.Columns(latentDim, absorbed.Cols), q.Columns(a.PlainDim, q.Cols))
	Run(b, Attention{At: a.At, Dst: mixed, Queries: absorbed, Scale: a.Scale, Window: a.Window})
	b.MatMulHeads(a.Dst, mixed, a.Up, backend.Heads{Count: a.Heads, From: a.PlainDim, To: a.PlainDim + a.Dst.Cols})
}

// Examples implements [Op].
func (LatentAttend) Examples() []Example {
	type sizes struct{ heads, plain, rotary, latent, value int }
	example := func(name string, s sizes, change func(*LatentAttend)) Example {
		a := LatentAttend{
			Dst: shape(s.heads, s.value), Queries: shape(s.heads, s.plain+s.rotary), Keys: shape(1, s.latent+s.rotary), Heads: s.heads, PlainDim: s.plain,
			Norm: ExampleWeight{Rows: 1, Cols: s.latent}, Epsilon: 1e-5, Rotary: ExampleRotary{Pairs: s.rotary / 2, Adjacent: true},
			Up: ExampleWeight{Rows: s.heads * (s.plain + s.value), Cols: s.latent}, Scale: 0.1,
		}
		change(&a)
		return Example{Name: name, Op: a, Cache: backend.CacheLayout{Heads: 1, KeyDim: s.latent + s.rotary, ValueDim: s.latent, Latent: true}}
	}
	small, same := sizes{3, 16, 8, 32, 12}, func(*LatentAttend) {}
	return []Example{
		example("over 37", small, func(a *LatentAttend) { a.Window = 37 }),
		example("of Kimi's sizes", sizes{2, 128, 64, 512, 128}, same),
		example("of odd sizes, turned by halves", sizes{3, 7, 6, 37, 5}, func(a *LatentAttend) { a.Rotary = ExampleRotary{Pairs: 3} }),
		example("unturned", sizes{2, 8, 5, 20, 8}, func(a *LatentAttend) { a.Rotary = nil }),
		example("a negative window", small, func(a *LatentAttend) { a.Window = -1 }),
		example("a scale of 0", small, func(a *LatentAttend) { a.Scale = 0 }),
		example("no heads", small, func(a *LatentAttend) { a.Heads = 0 }),
		example("no rotary part", small, func(a *LatentAttend) { a.PlainDim = a.Queries.Cols }),
		example("a plain part that is too short", small, func(a *LatentAttend) { a.PlainDim -= 2 }),
		example("a short norm", small, func(a *LatentAttend) { a.Norm = ExampleWeight{Rows: 1, Cols: small.latent - 1} }),
		example("values that are too short", small, func(a *LatentAttend) { a.Dst.Cols-- }),
	}
}
