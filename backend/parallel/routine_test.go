package parallel_test

import (
	"testing"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

func TestRoutinesAreKeptUnlessTheyCannotBe(t *testing.T) {
	fixture.RequireRoutinesKept(t, fixture.ServedGroup(t, parallel.Options{Layout: parallel.Layout{Tensor: 2, Pipeline: 2}}))
}
