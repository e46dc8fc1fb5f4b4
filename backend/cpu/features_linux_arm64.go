//go:build !purego

package cpu

import (
	"slices"

	"golang.org/x/sys/unix"
)

// hasBF16 reports FEAT_BF16, which x/sys/cpu does not.
func hasBF16() bool {
	const atHWCAP2, hwcap2BF16 = 26, 1 << 14
	vector, _ := unix.Auxv() // which is empty if it cannot be had
	return slices.ContainsFunc(vector, func(entry [2]uintptr) bool { return entry[0] == atHWCAP2 && entry[1]&hwcap2BF16 != 0 })
}
