package op

import (
	"cmp"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// SoftCap sets Dst to Cap·tanh(Src/Cap). Its tolerance is relative to Cap. Dst may be Src.
type SoftCap struct {
	Dst backend.Tensor `op:"dst"`
	Src backend.Tensor
	Cap float32
}

// Validate implements [Op].
func (s SoftCap) Validate(Sizes) (err error) {
	if !(s.Cap >= 1e-30 && s.Cap <= 1e30) {
		err = fmt.Errorf("the cap is %g; it must be from 1e-30 to 1e30", s.Cap)
	}
	return cmp.Or(sameShape(s.Dst, s.Src), sameOrApart(s.Dst, s.Src), err)
}

// Reference implements [Basic].
func (s SoftCap) Reference(t Token) []Result {
	var r Result
	limit := float64(s.Cap)
	for _, row := range t.Tensors[s.Src] {
		for _, x := range row {
			r.Values, r.Tolerances = append(r.Values, limit*math.Tanh(x/limit)), append(r.Tolerances, softCapError(s.Cap))
		}
	}
	return []Result{r}
}

func softCapError(limit float32) float64 { return 8 * reference.Roundoff * float64(limit) }

// Examples implements [Op].
func (SoftCap) Examples() []Example {
	return []Example{
		{Name: "loose", Op: SoftCap{shape(1, 45), shape(1, 45), 30}},
		{Name: "in place", Op: SoftCap{shape(2, 1100), shape(2, 1100), 0.8}, InPlace: true},
		{Name: "tight", Op: SoftCap{shape(1, 45), shape(1, 45), 0.01}},
		{Name: "a cap of 0", Op: SoftCap{shape(1, 8), shape(1, 8), 0}},
		{Name: "another shape of the same size", Op: SoftCap{shape(2, 4), shape(1, 8), 1}},
	}
}
