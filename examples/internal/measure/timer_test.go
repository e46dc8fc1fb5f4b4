package measure

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPercentileIsTheNearestRank(t *testing.T) {
	var values []float64
	for i := 200; i > 0; i-- {
		values = append(values, float64(i))
	}
	require.Equal(t, 198.0, Percentile(values, 99))
	require.Equal(t, 200.0, Percentile(values[:50], 99))
	require.Equal(t, 200.0, Percentile(values[:1], 1))
}

func TestAPunctualTimerIsNotLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stop := WatchTimer(time.Millisecond)
		time.Sleep(2500 * time.Microsecond)
		require.Equal(t, []float64{0, 0, 0}, stop())
	})
}
