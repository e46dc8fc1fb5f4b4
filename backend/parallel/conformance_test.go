package parallel_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/backendtest"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

// Weights go to the last stage, so every tensor and every fault crosses between ranks.
func TestAGroupConforms(t *testing.T) {
	b := fixture.ServedGroup(t, parallel.Options{Layout: parallel.Layout{Tensor: 2, Pipeline: 2}})
	require.NoError(t, backendtest.Check(t.Context(), b, backendtest.Options{Only: effort.Pattern(t, backendtest.Parts(b))}))
}
