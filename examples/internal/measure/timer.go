package measure

import "time"

// WatchTimer starts a goroutine that sleeps for one period after another. The function stop ends it, and returns how
// many seconds late it woke each time. There is at least one such value.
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
