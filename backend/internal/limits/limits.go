// Package limits has the bounds that all backends share.
package limits

import (
	"fmt"
	"math"
)

// AllocFault says why no tensor can have this shape, or is empty.
func AllocFault(rows, cols int) string {
	const mostValues = math.MaxInt32
	switch {
	case rows < 0 || cols <= 0:
		return "in Alloc, the shape is impossible"
	case rows > mostValues/cols:
		return fmt.Sprintf("in Alloc, %d rows of %d values exceed the %d that a tensor holds; a shorter prefill chunk has fewer rows", rows, cols, mostValues)
	}
	return ""
}
