//go:build !windows

package clock

import "time"

var origin = time.Now()

// Now reads the monotonic clock.
func Now() Instant { return Instant(time.Since(origin)) }
