package op

import (
	"cmp"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// An Activation joins the gate g and the up value u of a gated MLP:
//
//	g, u = min(g, Limit), clamp(u, −Limit, Limit)
//	GateCap·tanh(g/GateCap) · sigmoid(Alpha·g) · (UpCap·tanh(u/UpCap) + UpOffset)
//
// A field of 0 leaves its step out, so the zero value is SwiGLU. gpt-oss sets the first three, and Kimi K3's
// SiTU sets the two caps. As in [SoftCap], the tolerance of a capped value is relative to its cap. NaN stays NaN.
type Activation struct{ Limit, Alpha, UpOffset, GateCap, UpCap float32 }

// Check returns why the parameters are unusable, or nil.
func (a Activation) Check() error {
	for _, p := range []float32{a.Limit, a.Alpha, a.UpOffset, a.GateCap, a.UpCap} {
		if p != 0 && !(p >= 1e-30 && p <= 1e30) {
			return fmt.Errorf("the activation %+v has a parameter that is neither 0 nor from 1e-30 to 1e30", a)
		}
	}
	return nil
}

// reference returns the activation of g and u, which may already be off by gateError and upError.
func (a Activation) reference(g, gateError, u, upError float64) (value, tolerance float64) {
	const steepest = 1.1 // the slope of the gate's factor, whatever the parameters
	if limit := float64(a.Limit); limit > 0 {
		g, u = min(g, limit), max(min(u, limit), -limit)
	}
	capped := func(x float64, limit float32) float64 {
		if limit == 0 {
			return x
		}
		return float64(limit) * math.Tanh(x/float64(limit))
	}
	exponent := float64(cmp.Or(a.Alpha, 1)) * g
	sigmoid := 1 / (1 + math.Exp(-exponent))
	gate, up := capped(g, a.GateCap)*sigmoid, capped(u, a.UpCap)+float64(a.UpOffset)
	gateError = steepest*gateError + softCapError(a.GateCap)*sigmoid + math.Abs(gate)*(reference.ExpError(exponent)+4*reference.Roundoff)
	upError += softCapError(a.UpCap) + 2*reference.Roundoff*math.Abs(up)
	return gate * up, gateError*(math.Abs(up)+upError) + upError*math.Abs(gate) + reference.SmallestNormal
}

// The examples' activations reach their limits on standard normal values.
var (
	exampleClamped = Activation{Limit: 0.7, Alpha: 1.702, UpOffset: 1}
	exampleCapped  = Activation{GateCap: 0.8, UpCap: 2.5}
)

// Activate is [backend.Backend.SwiGLU] with any activation. Dst may be Gate.
type Activate struct {
	Dst        backend.Tensor `op:"dst"`
	Gate, Up   backend.Tensor
	Activation Activation
}

// Validate implements [Op].
func (a Activate) Validate(Sizes) error {
	return cmp.Or(sameShape(a.Dst, a.Gate), sameShape(a.Dst, a.Up), sameOrApart(a.Dst, a.Gate), apart(a.Dst, a.Up), a.Activation.Check())
}

// Reference implements [Basic].
func (a Activate) Reference(t Token) []Result {
	var r Result
	for i, row := range t.Tensors[a.Gate] {
		for j, g := range row {
			value, tolerance := a.Activation.reference(g, 0, t.Tensors[a.Up][i][j], 0)
			r.Values, r.Tolerances = append(r.Values, value), append(r.Tolerances, tolerance)
		}
	}
	return []Result{r}
}

// Examples implements [Op].
func (Activate) Examples() []Example {
	of := func(cols int, a Activation) Op { return Activate{shape(1, cols), shape(1, cols), shape(1, cols), a} }
	return []Example{
		{Name: "clamped", Op: of(45, exampleClamped)},
		{Name: "capped in place", Op: of(1100, exampleCapped), InPlace: true},
		{Name: "only the gate capped", Op: of(19, Activation{GateCap: 4})},
		{Name: "everything", Op: of(45, Activation{1.5, 0.6, 0.25, 0.8, 1.1})},
		{Name: "plain", Op: of(45, Activation{})},
		{Name: "a negative limit", Op: of(8, Activation{Limit: -1})},
		{Name: "another shape of the same size", Op: Activate{Dst: shape(2, 4), Gate: shape(2, 4), Up: shape(1, 8)}},
	}
}
