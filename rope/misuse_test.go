package rope_test

import (
	"testing"

	"github.com/eaglet/eaglet/rope"
	"github.com/stretchr/testify/require"
)

func TestTableRefusesWhatItWouldIgnore(t *testing.T) {
	_, err := rope.Config{Factor: 4}.Table(4, rope.Halves)
	require.ErrorContains(t, err, "needs a Kind")
	_, err = rope.Config{}.Table(4, 2)
	require.ErrorContains(t, err, "the pairing is 2")
}
