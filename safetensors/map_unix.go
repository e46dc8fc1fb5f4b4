//go:build unix

package safetensors

import (
	"os"

	"golang.org/x/sys/unix"
)

func mapFile(file *os.File, size int) ([]byte, error) {
	return unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
}

func unmapFile(mapped []byte) error {
	return unix.Munmap(mapped)
}

func dropPages(pages []byte) {
	_ = unix.Madvise(pages, unix.MADV_DONTNEED) // only a hint
}
