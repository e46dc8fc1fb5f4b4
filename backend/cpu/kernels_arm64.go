//go:build !purego

package cpu

import "golang.org/x/sys/cpu"

// availableKernels returns the sets that this machine can run, fastest first. Go itself needs NEON.
//
// No set uses SMMLA or BFMMLA. They need two words of each row where a strip has one, and interleaving
// those costs most of what the instructions save.
func availableKernels() []*kernelSet {
	var sets []*kernelSet
	if hasBF16() {
		k := neonKernels(cpu.ARM64.HasASIMDDP)
		k.instructions = NEONBF16
		setBFDOTPairs(k)
		sets = append(sets, k)
	}
	return append(sets, neonKernels(cpu.ARM64.HasASIMDDP), portableKernels())
}

func neonKernels(dotProduct bool) *kernelSet {
	k := portableKernels()
	k.instructions = NEON
	setNEONFloats(k)
	if dotProduct {
		setSDOTStrips(k)
	} else {
		setNEONStrips(k)
	}
	return k
}
