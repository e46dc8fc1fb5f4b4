package backendtest

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheCPUsStatesPass(t *testing.T) {
	require.NoError(t, Check(t.Context(), correct(t), Options{Only: "Recur|State"}))
}
