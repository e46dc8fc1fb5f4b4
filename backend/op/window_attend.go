package op

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
)

// WindowAttend is [backend.Backend.Attend] over a sliding window. A token at position p sees the
// positions above p − Window: that many tokens, itself included. In a tree those are its nearest
// ancestors. While p < Window, its result has the bits of Attend.
//
// Its cost follows the window, and not the context. Slots before a token's window may hold anything,
// even NaN. A page that lies before the window of every new token of its sequence is not read,
// so the caller may free it, and put 0 in its place in [backend.Sequence.Pages].
type WindowAttend struct {
	At      backend.CacheLayer
	Dst     backend.Tensor `op:"dst"`
	Queries backend.Tensor
	Scale   float32
	Window  int
}

// WindowTokens implements [Windowed].
func (a WindowAttend) WindowTokens() int { return a.Window }

// Validate implements [Op].
func (a WindowAttend) Validate(sizes Sizes) error {
	heads := sizes.Tokens * sizes.Cache.Heads
	switch q := a.Queries; {
	case heads == 0 || q.Rows == 0 || q.Rows%heads != 0 || a.Dst.Rows != q.Rows || q.Cols != sizes.Cache.KeyDim || a.Dst.Cols != sizes.Cache.ValueDim:
		return errors.New("the shapes do not fit the cache or the plan")
	case !(a.Scale > 0):
		return errors.New("the scale is not positive")
	case a.Window < 1:
		return fmt.Errorf("the window has %d tokens; it needs at least 1", a.Window)
	}
	return nil
}
