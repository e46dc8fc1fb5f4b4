package models_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/internal/picture"
)

func noise(width, height int) *picture.RGB {
	image := &picture.RGB{Width: width, Height: height, Pix: make([]byte, 3*width*height)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(image.Pix) // which cannot fail
	return image
}

// BenchmarkTower encodes an image in steps of so many GFLOP. See internal/testkit/oracle/kimi_vision_speed.py.
func BenchmarkTower(b *testing.B) {
	dir := os.Getenv("EAGLET_BENCH_TOWER")
	if dir == "" {
		b.Skip("set EAGLET_BENCH_TOWER to the folder of a Kimi checkpoint, or of its tower alone")
	}
	s := openTower(b, dir, fixture.CPU(b, cpu.Options{}), quant.F16)
	for _, size := range [][2]int{{640, 480}, {1024, 768}, {1920, 1080}, {7097, 489}} {
		for _, gigaflops := range []float64{30, 1000} {
			b.Run(fmt.Sprintf("%dx%d/%g", size[0], size[1], gigaflops), func(b *testing.B) {
				image := noise(size[0], size[1])
				var steps []float64
				for b.Loop() {
					e := s.Begin(s.Fit(image))
					for done := false; !done; {
						start := time.Now()
						done = e.Step(gigaflops * 1e9)
						require.NoError(b, s.backend.Sync(b.Context()))
						steps = append(steps, time.Since(start).Seconds()*1000)
					}
					s.read(b, e)
				}
				slices.Sort(steps)
				b.ReportMetric(steps[len(steps)/2], "ms/median-step")
				b.ReportMetric(steps[len(steps)-1], "ms/longest-step")
			})
		}
	}
}
