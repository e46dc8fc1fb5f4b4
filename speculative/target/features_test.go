package target

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLastRowsOfAnImageOutliveTheRest(t *testing.T) {
	const rows = 16 * tailRows
	c := featureCache{bytes: 4 * 2 * rows} // for two whole images, and eight tails
	key := func(i int) imageKey { return imageKey{digest: [32]byte{byte(i)}} }
	for i := range 9 {
		f := &features{key: key(i), width: 1}
		for row := range rows {
			f.values = append(f.values, float32(i*rows+row))
		}
		c.add(f)
		c.find(key(0), 0) // which keeps the first in use
	}
	require.NotNil(t, c.find(key(0), 0))
	require.NotNil(t, c.find(key(8), 0))
	require.Nil(t, c.find(key(7), rows-tailRows-1))
	require.Equal(t, []float32{2*rows - 2, 2*rows - 1}, c.find(key(1), rows-tailRows).rows(rows-2, rows))
	require.Len(t, c.tails, 8)
}
