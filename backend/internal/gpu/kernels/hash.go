package kernels

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
)

// HashFile lies beside the compiled kernels, and holds the [SourceHash] that they were compiled from.
const HashFile = "source.sha256"

// SourceHash returns a line of text that changes whenever [Sources] does.
func SourceHash() string {
	files, hash := Sources(), sha256.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		hash.Write(fmt.Appendf(nil, "%q%d:%s", name, len(files[name]), files[name]))
	}
	return fmt.Sprintf("%x\n", hash.Sum(nil))
}
