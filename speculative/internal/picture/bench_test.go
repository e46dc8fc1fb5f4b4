package picture_test

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/internal/picture"
)

// BenchmarkPhotos reads the folder EAGLET_BENCH_PHOTOS, after picture_speed.py has left Pillow's pixels there.
func BenchmarkPhotos(b *testing.B) {
	dir := os.Getenv("EAGLET_BENCH_PHOTOS")
	if dir == "" {
		b.Skip("EAGLET_BENCH_PHOTOS is not set")
	}
	paths, err := filepath.Glob(filepath.Join(dir, "*.rgb"))
	require.NoError(b, err)
	for _, path := range paths {
		name := strings.TrimSuffix(path, ".rgb")
		b.Run(filepath.Base(name), func(b *testing.B) {
			file, err := os.ReadFile(name)
			require.NoError(b, err)
			var p *picture.RGB
			b.Run("decode", func(b *testing.B) {
				for b.ReportAllocs(); b.Loop(); {
					p, err = picture.Decode(file)
					require.NoError(b, err)
				}
				pillows, err := os.ReadFile(path)
				require.NoError(b, err)
				require.Len(b, p.Pix, len(pillows))
				mean, most := distance(pillows, p.Pix)
				b.ReportMetric(mean, "mean-levels")
				b.ReportMetric(float64(most), "most-levels")
			})
			if p == nil {
				return
			}
			scale := min(1, math.Sqrt(16384*14*14/float64(p.Width)/float64(p.Height)))
			b.Run("resize", func(b *testing.B) {
				for b.ReportAllocs(); b.Loop(); {
					p.Resize(int(float64(p.Width)*scale), int(float64(p.Height)*scale))
				}
			})
		})
	}
}
