//go:build !purego

package cpu

import "golang.org/x/sys/cpu"

// availableKernels returns the sets that this machine can run, fastest first. Go itself needs NEON.
func availableKernels() []*kernelSet {
	return []*kernelSet{neonKernels(cpu.ARM64.HasASIMDDP), portableKernels()}
}

func neonKernels(dotProduct bool) *kernelSet {
	k := portableKernels()
	k.instructions = NEON
	setNEONTiles(k)
	setNEONPacked(k)
	if dotProduct {
		setSDOTStrips(k)
	} else {
		setNEONStrips(k)
	}
	k.roundInt8, k.roundInt4, k.correct = roundInt8NEON, roundInt4NEON, correctNEON
	k.setElementwise(vectorKernels{
		widenF16: widenF16NEON, widenBF16: widenBF16NEON, widenFP8: widenFP8NEON, widenE8M0: widenE8M0NEON,
		narrowF16: narrowF16NEON, zeroOffsets: zeroOffsetsNEON, add: addNEON, addProducts: addProductsNEON,
		swiGLU: swiGLUNEON, sigmoidGate: sigmoidGateNEON, decays: decaysNEON, exponentiate: exponentiateNEON,
	})
	return k
}
