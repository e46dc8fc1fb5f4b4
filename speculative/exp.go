package speculative

import "math"

const (
	octaveBits  = 8
	octaveSteps = 1 << octaveBits
)

// octave[i] is 2 to the power i/octaveSteps.
var octave = func() (powers [octaveSteps]float64) {
	for i := range powers {
		powers[i] = math.Exp2(float64(i) / octaveSteps)
	}
	return powers
}()

// expNonPositive is [math.Exp] for x ≤ 0, to a relative error of 1e-12, and 0 below
// -700. A softmax over a vocabulary would otherwise spend most of its time there.
func expNonPositive(x float64) float64 {
	if x < -700 {
		return 0
	}
	steps := int(x*(octaveSteps/math.Ln2) - 0.5)
	r := x - float64(steps)*(math.Ln2/octaveSteps)
	const exponentBias, mantissaBits = 1023, 52
	scale := math.Float64frombits(uint64(steps>>octaveBits+exponentBias) << mantissaBits)
	return scale * octave[steps&(octaveSteps-1)] * (1 + r*(1+r*(0.5+r*(1.0/6))))
}
