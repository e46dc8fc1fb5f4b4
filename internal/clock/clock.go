// Package clock measures intervals that may be shorter than a millisecond. On Windows,
// package time cannot: its clock moves in ticks of 0.5 to 15.6 ms.
package clock

import "time"

// An Instant is a reading of the clock. Only the difference between two has a meaning.
type Instant time.Duration

// Since returns the time that has passed since start.
func Since(start Instant) time.Duration { return Now().Sub(start) }

// Sub returns the time from start to i.
func (i Instant) Sub(start Instant) time.Duration { return time.Duration(i - start) }
