package measure

import (
	"slices"
	"time"
)

// WatchTimer has a goroutine sleep for one period after another until stop is
// called, which returns how many seconds late it woke each time: at least once.
func WatchTimer(period time.Duration) (stop func() []float64) {
	stopped, result := make(chan struct{}), make(chan []float64)
	go func() {
		var late []float64
		for {
			start := time.Now()
			time.Sleep(period)
			late = append(late, (time.Since(start) - period).Seconds())
			select {
			case <-stopped:
				result <- late
				return
			default:
			}
		}
	}()
	return func() []float64 {
		close(stopped)
		return <-result
	}
}

// Percentile returns the least value that so many percent, from 1 to 100, do not exceed. It needs at least one.
func Percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}
