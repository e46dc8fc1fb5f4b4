package memory

import (
	"os"

	"golang.org/x/sys/unix"
)

func available() (bytes int64, ok bool) {
	for _, name := range []string{"vm.page_free_count", "vm.page_pageable_external_count"} { // the second is of files
		pages, err := unix.SysctlUint32(name)
		if err != nil {
			return 0, false
		}
		bytes += int64(pages) * int64(os.Getpagesize())
	}
	return bytes, true
}
