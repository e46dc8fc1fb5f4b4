package gpu_test

import (
	"testing"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

func TestRoutinesAreKeptUnlessTheyCannotBe(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) { fixture.RequireRoutinesKept(t, v.open(t, backend.GPUOptions{})) })
}
