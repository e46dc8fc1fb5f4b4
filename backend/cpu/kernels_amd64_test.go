//go:build !purego

package cpu

import "golang.org/x/sys/cpu"

var variants = []variant{{AVX2, avx2Kernels, cpu.X86.HasAVXVNNI}, {AVX512, avx512Kernels, cpu.X86.HasAVX512VNNI}}
