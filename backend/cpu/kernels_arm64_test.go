//go:build !purego

package cpu

import "golang.org/x/sys/cpu"

var variants = []variant{{NEON, neonKernels, cpu.ARM64.HasASIMDDP}}
