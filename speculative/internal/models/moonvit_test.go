package models_test

import (
	"crypto/sha256"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/internal/nn"
	"github.com/eaglet/eaglet/speculative/internal/picture"
)

// A seer is a tower with all that it was opened from.
type seer struct {
	*models.Vision
	*models.Tower
	backend backend.Backend
}

func tryTower(t testing.TB, dir string, opts checkpoint.Options, cache quant.Format) (seer, error) {
	t.Helper()
	vision, err := models.ReadVision(dir)
	if err != nil {
		return seer{}, err
	}
	opts.Layers, opts.Draft = 1, true
	model, err := nn.Open(t.Context(), dir, opts, cache)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	s := seer{vision, vision.Load(model.Root()), opts.Backend}
	return s, model.Finish(func(name string) bool { return !vision.Loads(name) })
}

// openTower has the default arithmetic, which is float32 with a cache of that type.
func openTower(t testing.TB, dir string, b backend.Backend, cache quant.Format) seer {
	t.Helper()
	s, err := tryTower(t, dir, checkpoint.Options{Backend: b, Arithmetic: backend.ArithmeticAuto}, cache)
	require.NoError(t, err)
	return s
}

func (s seer) read(t testing.TB, e *models.Encoding) []float32 {
	t.Helper()
	defer e.Close()
	values := make([]float32, e.Features().Rows*e.Features().Cols)
	require.NoError(t, s.backend.Read(t.Context(), e.Features(), values))
	return values
}

func (s seer) encode(t testing.TB, image *picture.RGB, flops float64) []float32 {
	t.Helper()
	e := s.Begin(s.Fit(image))
	for !e.Step(flops) {
		require.NoError(t, s.backend.Sync(t.Context()))
	}
	return s.read(t, e)
}

func readPicture(t testing.TB, name string) *picture.RGB {
	t.Helper()
	data, err := os.ReadFile(fixture.Path("kimi-vision", name))
	require.NoError(t, err)
	image, err := picture.Decode(data)
	require.NoError(t, err)
	return image
}

func (s seer) requireTransformersFeatures(t *testing.T, tolerance float64) {
	t.Helper()
	for name, want := range fixture.ExpectedVision(t).Images {
		require.InDeltaSlice(t, slices.Concat(want.Features...), s.encode(t, readPicture(t, name), math.Inf(1)), tolerance, name)
	}
}

const featureTolerance = 5e-5

func oneThread(t testing.TB) backend.Backend { return fixture.CPU(t, cpu.Options{Threads: 1}) }

func TestFittedPixelsArePillows(t *testing.T) {
	vision, err := models.ReadVision(fixture.Path("kimi-vision"))
	require.NoError(t, err)
	require.Equal(t, 8, vision.Token())
	for name, want := range fixture.ExpectedVision(t).Images {
		image := readPicture(t, name)
		got := vision.Fit(image)
		require.Equal(t, []any{want.Width, want.Height, want.SHA256}, []any{got.Width, got.Height, fmt.Sprintf("%x", sha256.Sum256(got.Pix))}, name)
		require.Len(t, want.Features, vision.Tokens(image.Width, image.Height), name)
	}
}

func TestFeaturesAreTransformers(t *testing.T) {
	openTower(t, fixture.Vision(t), oneThread(t), quant.F32).requireTransformersFeatures(t, featureTolerance)
}

func TestShardedFeaturesAreTransformers(t *testing.T) {
	dir := fixture.Vision(t)
	for _, layout := range []parallel.Layout{{Tensor: 2}, {Tensor: 3}, {Tensor: 4, Expert: 4}, {Pipeline: 3}, {Tensor: 2, Pipeline: 2}} {
		t.Run(fmt.Sprintf("%+v", layout), func(t *testing.T) {
			s := openTower(t, dir, fixture.ServedGroup(t, parallel.Options{Layout: layout}), quant.F32)
			s.requireTransformersFeatures(t, featureTolerance)
			image := readPicture(t, "tall.png")
			require.Equal(t, s.encode(t, image, math.Inf(1)), s.encode(t, image, 0))
		})
	}
}

func TestATowerThatTransformersSavedIsTheSame(t *testing.T) {
	dir, want := fixture.Vision(t), fixture.ExpectedVision(t)
	fixture.EditTensors(t, dir, func(tensors fixture.Tensors) {
		for published, saved := range want.SavedNames {
			tensor := tensors[published]
			delete(tensors, published)
			tensors[saved] = tensor
		}
	})
	want.SavedConfig["media_placeholder_token_id"] = fixture.Absent
	fixture.EditJSON(t, dir, "config.json", want.SavedConfig)
	require.NoError(t, os.Remove(filepath.Join(dir, "preprocessor_config.json")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "processor_config.json"), []byte(`{"image_processor": {
		"max_patches": 96, "size": {"max_height": 15, "max_width": 15}, "patch_size": 3, "merge_size": 2, "resample": 3, "do_resize": true,
		"rescale_factor": 0.00392156862745098, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.5, 0.4]}}`), 0o644))
	s := openTower(t, dir, oneThread(t), quant.F32)
	require.Equal(t, 8, s.Token())
	s.requireTransformersFeatures(t, featureTolerance)
}
