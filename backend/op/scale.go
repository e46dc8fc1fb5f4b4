package op

import (
	"fmt"

	"github.com/eaglet/eaglet/backend"
)

// Scale sets Dst to Factor·Src or, with Accumulate, adds that to Dst. The product is rounded
// to float32 before the sum. Dst may be Src.
type Scale struct {
	Dst        backend.Tensor `op:"dst"`
	Src        backend.Tensor
	Factor     float32
	Accumulate bool
}

// Validate implements [Op].
func (s Scale) Validate(Sizes) error {
	if s.Dst.Rows != s.Src.Rows || s.Dst.Cols != s.Src.Cols {
		return fmt.Errorf("the destination is %d by %d, and the source %d by %d", s.Dst.Rows, s.Dst.Cols, s.Src.Rows, s.Src.Cols)
	}
	return nil
}
