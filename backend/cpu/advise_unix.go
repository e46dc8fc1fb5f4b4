//go:build unix

package cpu

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// adviseNeed starts reading the part of data that lies in a mapped file, and does not wait.
func adviseNeed(data []byte) {
	const step = 128 << 10 // Linux may read no more than this for one call
	toPage := int(-uintptr(unsafe.Pointer(unsafe.SliceData(data))) % uintptr(os.Getpagesize()))
	for first := toPage; first < len(data); first += step {
		_ = unix.Madvise(data[first:min(first+step, len(data))], unix.MADV_WILLNEED) // only a hint
	}
}
