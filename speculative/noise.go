package speculative

import (
	"math"
	"math/bits"
)

// Streams keep the uses of one seed independent.
const (
	sharedStream   = iota + 1 // the target's picks, and the draft's when it shares them
	draftStream               // the draft's picks when they must be independent
	verifierStream            // a verifier's own coin flips
)

const goldenGamma = 0x9e3779b97f4a7c15

// mix is SplitMix64's output function.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func noiseKey(seed, stream, position uint64) uint64 {
	return mix(mix(mix(seed)+stream*goldenGamma) + position*goldenGamma)
}

func tokenHash(key uint64, token int) uint64 { return mix(key + uint64(token)*goldenGamma) }

// gumbel turns a hash into standard Gumbel noise; small hashes give large noise.
func gumbel(hash uint64) float64 {
	uniform := (float64(hash>>12) + 0.5) / (1 << 52)
	return -math.Log(-math.Log1p(-uniform))
}

// gumbelBound is never below gumbel(hash), and takes no logarithm.
func gumbelBound(hash uint64) float64 {
	return float64(bits.LeadingZeros64(hash)+1) * math.Ln2
}
