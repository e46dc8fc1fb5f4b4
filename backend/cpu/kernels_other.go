//go:build !(amd64 || arm64) || purego

package cpu

// availableKernels returns the sets that this machine can run, fastest first.
func availableKernels() []*kernelSet { return []*kernelSet{portableKernels()} }
