package gpu_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// A mixtureShape has every present-th expert, and no shared one if its width is 0.
type mixtureShape struct {
	hidden, width, sharedWidth, experts, present int
	routed, shared                               quant.Format
	backend.Routing
	// launches are those after the norm, for a few tokens.
	launches int
	// more, if set, adds the parts of a general mixture.
	more func(r *mixtureRig, s mixtureShape)
}

func clampedWithBiases(r *mixtureRig, s mixtureShape) {
	r.mixture.LogitBias, r.mixture.Activation = r.weight(1, s.experts, ""), op.Activation{Limit: 0.7, Alpha: 1.702, UpOffset: 1}
	r.mixture.Biases = op.ExpertBiases{Gate: r.weight(s.experts, s.width, ""), Up: r.weight(s.experts, s.width, ""), Down: r.weight(s.experts, s.hidden, "")}
}

func latentAndCapped(r *mixtureRig, s mixtureShape) {
	r.mixture.Latent, r.mixture.Activation = r.weight(s.hidden, s.hidden, ""), op.Activation{GateCap: 0.8, UpCap: 2.5}
}

func gatedShared(r *mixtureRig, s mixtureShape) { r.mixture.SharedGate = r.weight(1, s.hidden, "") }

var (
	bySigmoid = backend.Routing{Chosen: 3, Normalize: true, Scale: 2.8}
	bySoftmax = backend.Routing{Chosen: 2, Softmax: true, Scale: 1}
	byGroups  = backend.Routing{Chosen: 8, Groups: 8, ChosenGroups: 4, Normalize: true, Scale: 2.5}
	bySixteen = backend.Routing{Chosen: 16, Normalize: true, Scale: 1}
	byEight   = backend.Routing{Chosen: 8, Softmax: true, Normalize: true, Scale: 1}
)

var mixtureShapes = map[string]mixtureShape{
	"segments in gate and up": {2112, 32, 24, 4, 1, quant.NVFP4, "", bySigmoid, 2, nil},
	"segments in down":        {64, 544, 520, 4, 1, quant.Int4, "", bySigmoid, 2, nil},
	"a packed shared expert":  {128, 128, 256, 5, 1, quant.FP8, quant.FP8, bySigmoid, 3, nil},
	"no shared expert":        {40, 72, 0, 7, 1, "", "", bySoftmax, 2, nil},
	"most of many absent":     {64, 32, 32, 392, 7, quant.MXFP4, "", byGroups, 2, nil},
	// At TP 2, gpt-oss's experts end in half a step.
	"2880 inputs with biases": {2880, 32, 0, 3, 1, quant.MXFP4, "", bySoftmax, 2, clampedWithBiases},
	"1440 wide with biases":   {32, 1440, 0, 3, 1, quant.MXFP4, "", bySoftmax, 2, clampedWithBiases},
	"16 of 896, latent":       {64, 32, 0, 896, 16, quant.MXFP4, "", bySixteen, 3, latentAndCapped},
	"8 of 256 and a gate":     {64, 32, 32, 256, 8, "", "", byEight, 2, gatedShared},
}

// A mixtureRig runs one mixture on the last rows of a pass that is too long for the persistent kernel.
type mixtureRig struct {
	backend.Backend
	t           *testing.T
	random      *rand.Rand
	mixture     op.Mixture
	scale       backend.Weight
	x, residual backend.Tensor
}

const longPass = kernels.MixTokens + 1

func newMixtureRig(t *testing.T, b backend.Backend, s mixtureShape) *mixtureRig {
	r := &mixtureRig{Backend: b, t: t, random: rand.New(rand.NewPCG(3, 4))}
	expert := func(width int, format quant.Format) backend.Expert {
		return backend.Expert{Gate: r.weight(width, s.hidden, format), Up: r.weight(width, s.hidden, format), Down: r.weight(s.hidden, width, format)}
	}
	experts := make([]backend.Expert, s.experts)
	for i := s.present - 1; i < s.experts; i += s.present {
		experts[i] = expert(s.width, s.routed)
	}
	list, err := b.NewExperts(experts)
	require.NoError(t, err)
	r.mixture = op.Mixture{Router: r.weight(s.experts, s.hidden, ""), Bias: r.weight(1, s.experts, ""), Routing: s.Routing, Experts: list, Accumulate: true}
	if s.sharedWidth > 0 {
		r.mixture.Shared = expert(s.sharedWidth, s.shared)
	}
	if s.more != nil {
		s.more(r, s)
	}
	r.x, r.residual = b.Alloc(longPass, s.hidden), b.Alloc(longPass, s.hidden)
	b.Write(r.x, r.values(longPass*s.hidden, 1))
	b.Write(r.residual, r.values(longPass*s.hidden, 1))
	r.scale, err = b.Load(floats(t, r.values(s.hidden, 1), s.hidden, quant.F32), backend.LoadOptions{})
	require.NoError(t, err)
	return r
}

func (r *mixtureRig) values(count int, size float64) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(size * r.random.NormFloat64())
	}
	return values
}

func (r *mixtureRig) weight(rows, cols int, format quant.Format) backend.Weight {
	w, err := r.Load(floats(r.t, r.values(rows*cols, 1/math.Sqrt(float64(cols))), cols, quant.BF16), backend.LoadOptions{Quantize: format})
	require.NoError(r.t, err)
	return w
}

// run makes three launches of its own: a copy, the norm, and the way to the host.
func (r *mixtureRig) run(tokens int) (bits []uint32) {
	o := r.mixture
	o.Dst, o.X = r.Alloc(tokens, r.x.Cols), r.Alloc(tokens, r.x.Cols)
	defer r.Free(o.Dst, o.X)
	r.Copy(o.Dst, r.residual.Slice(longPass-tokens, longPass))
	r.RMSNorm(o.X, r.x.Slice(longPass-tokens, longPass), r.scale, 1e-5)
	op.Run(r.Backend, o)
	for _, value := range read(r.t, r.Backend, o.Dst) {
		require.False(r.t, math.IsNaN(float64(value)))
		bits = append(bits, math.Float32bits(value))
	}
	return bits
}

func (r *mixtureRig) requireBitsOf(long []uint32, tokens int) {
	require.Equal(r.t, long[(longPass-tokens)*r.x.Cols:], r.run(tokens), "%d tokens", tokens)
}

func TestFewTokensMixInOneKernelWithTheBitsOfMany(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		b := v.openOn(t, d, backend.GPUOptions{NoGraphs: true})
		for name, s := range mixtureShapes {
			t.Run(name, func(t *testing.T) {
				r := newMixtureRig(t, b, s)
				long := r.run(longPass)
				most := kernels.MixTokens
				if s.Chosen == bySixteen.Chosen { // AMD's shared memory holds the sums of no more
					most = 32
				}
				for _, tokens := range []int{1, 4, 19, most} {
					calls := v.calls(d)
					r.requireBitsOf(long, tokens)
					require.Equal(t, s.launches, calls(driver.Launch)-3, "%d tokens", tokens)
				}
			})
		}
	})
}

// A stand-in's first block would take every item. Here each takes one, so they must agree on the plan, and count each other's items.
func TestBlocksShareTheItemsOfAMixture(t *testing.T) {
	t.Parallel()
	v := vendors[0]
	b := v.openOn(t, v.standIn(t,
		standin.Edit{File: "mix.cuh", Old: "isClerk() ? takeTicket(afresh(a)) : 0", New: "MixItems"},
		standin.Edit{File: "mix.cuh", Old: "if (isClerk()) leave(afresh(a));", New: "if (isClerk() && blockX() == 0) *a.counters = {};"},
	), backend.GPUOptions{})
	for _, name := range []string{"segments in gate and up", "most of many absent"} {
		r := newMixtureRig(t, b, mixtureShapes[name])
		r.requireBitsOf(r.run(longPass), 19)
	}
}

func TestAMixtureWhoseCountersGoWrongIsReplaced(t *testing.T) {
	t.Parallel()
	v := vendors[0]
	b := v.openFaulty(t, v.standIn(t, standin.Edit{File: "mix.cuh", Old: "*inGlobal(a.counters) = {};"}), backend.GPUOptions{})
	require.Contains(t, b.Name(), "replace eaglet_mix)")
	r := newMixtureRig(t, b, mixtureShapes["no shared expert"])
	r.requireBitsOf(r.run(longPass), 4)
}
