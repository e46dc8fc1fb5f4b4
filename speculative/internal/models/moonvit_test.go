package models_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/cuda"
	"github.com/eaglet/eaglet/backend/hip"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/internal/testkit/standin"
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
	for s.LoadBlock() {
	}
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

// The published quantized checkpoints keep the tower in BF16, whatever their rules' patterns say, and so does packing at load.
func TestQuantizingTheTextLeavesTheTower(t *testing.T) {
	for name, format := range map[string]quant.Format{"kimi-int4": "", "kimi-mxfp4": "", "kimi-nvfp4": "", "kimi": quant.Int4} {
		opts := checkpoint.Options{Backend: oneThread(t), Quantize: format, RoundActivations: true}
		s, err := tryTower(t, fixture.WithTower(t, name), opts, quant.F32)
		require.NoError(t, err, name)
		s.requireTransformersFeatures(t, featureTolerance)
	}
}

// wideHeads returns a tower of one block with two heads of the real size, random weights, and the real limits on an image.
func wideHeads(t *testing.T) string {
	const hidden = 144
	dir, random := fixture.Copy(t, "kimi-vision"), rand.New(rand.NewPCG(1, 2))
	require.NoError(t, os.Remove(filepath.Join(dir, "preprocessor_config.json")))
	fixture.EditJSON(t, dir, "config.json", map[string]any{
		"vision_config.vt_hidden_size": hidden, "vision_config.mm_hidden_size": hidden, "vision_config.vt_num_attention_heads": 2, "vision_config.vt_num_hidden_layers": 1,
	})
	fixture.EditTensors(t, dir, func(tensors fixture.Tensors) {
		for _, name := range slices.Sorted(maps.Keys(tensors)) {
			tensor, size := tensors[name], 1
			for i, length := range tensor.Shape {
				if length%48 == 0 {
					tensor.Shape[i] = length / 48 * hidden
				}
				size *= tensor.Shape[i]
			}
			values := make([]float32, size)
			for i := range values {
				values[i] = float32(random.NormFloat64() / math.Sqrt(float64(size/tensor.Shape[0])))
			}
			m, err := quant.FromFloats(values, size, quant.BF16)
			require.NoError(t, err)
			tensor.Data = m.Data
			if tensors[name] = tensor; strings.Contains(name, "blocks.1.") {
				delete(tensors, name)
			}
		}
	})
	return dir
}

func relativeError(want, got []float32) float64 {
	var errors, squares float64
	for i := range want {
		errors, squares = errors+math.Pow(float64(got[i]-want[i]), 2), squares+math.Pow(float64(want[i]), 2)
	}
	return math.Sqrt(errors / squares)
}

// roundedError bounds what some ten roundings to BF16 in a row do to the features.
const roundedError = 0x1p-6

// severalTiles has 168 patches.
func severalTiles() *picture.RGB { return noise(40, 33) }

func TestStepsAndThreadsChangeNoBit(t *testing.T) {
	dir, image := wideHeads(t), severalTiles()
	exact := openTower(t, dir, oneThread(t), quant.F32).encode(t, image, math.Inf(1))
	for _, set := range cpu.Available()[:min(len(cpu.Available()), 2)] {
		open := func(threads int) seer {
			return openTower(t, dir, fixture.CPU(t, cpu.Options{Instructions: set, Threads: threads}), quant.F16)
		}
		want, s := open(1).encode(t, image, math.Inf(1)), open(3)
		require.Less(t, relativeError(exact, want), roundedError, set)
		for _, flops := range []float64{math.NaN(), 5e6, 3e7} {
			require.Equal(t, want, s.encode(t, image, flops), "%s in steps of %g", set, flops)
		}
	}
}

func TestEncodingsTakeTurns(t *testing.T) {
	s := openTower(t, fixture.Vision(t), oneThread(t), quant.F16)
	wide, twin := readPicture(t, "wide.png"), readPicture(t, "twin.png")
	first, second := s.Begin(s.Fit(wide)), s.Begin(s.Fit(twin))
	for done := false; !done; {
		done = first.Step(1e6)
		require.Equal(t, done, second.Step(1e6))
	}
	require.Equal(t, s.encode(t, wide, math.Inf(1)), s.read(t, first))
	require.Equal(t, s.encode(t, twin, math.Inf(1)), s.read(t, second))
}

// A meter counts what a tower holds and multiplies.
type meter struct {
	*cpu.Backend
	values, mostValues, caches, flops int
}

func (m *meter) Alloc(rows, cols int) backend.Tensor {
	m.values += rows * cols
	m.mostValues = max(m.mostValues, m.values)
	return m.Backend.Alloc(rows, cols)
}

func (m *meter) Free(tensors ...backend.Tensor) {
	for _, t := range tensors {
		m.values -= t.Rows * t.Cols
	}
	m.Backend.Free(tensors...)
}

type meteredCache struct {
	backend.Cache
	meter  *meter
	layout backend.CacheLayout
}

func (m *meter) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	m.caches += layout.Pages * backend.PageSize * layout.TokenBytes()
	return &meteredCache{meter: m, layout: layout}, nil
}

func (c *meteredCache) Release() {
	c.meter.caches -= c.layout.Pages * backend.PageSize * c.layout.TokenBytes()
	c.layout.Pages = 0
}

func (m *meter) Store(backend.CacheLayer, backend.Tensor, backend.Tensor) {}

func (m *meter) MatMul(x backend.Tensor, products ...backend.Product) {
	for _, p := range products {
		m.flops += 2 * x.Rows * x.Cols * p.Dst.Cols
	}
}

func (m *meter) RunOp(o op.Op) {
	if a, ok := o.(op.Attention); ok {
		m.flops += 4 * a.Queries.Rows * a.Queries.Cols * a.At.Cache.(*meteredCache).layout.Pages * backend.PageSize
	}
}

func meteredTower(t *testing.T) (seer, *meter) {
	m := &meter{Backend: fixture.CPU(t, cpu.Options{Threads: 1})}
	return openTower(t, wideHeads(t), m, quant.F16), m
}

func TestMemoryGrowsByOneLayersValuesForEachPatch(t *testing.T) {
	s, m := meteredTower(t)
	peak := func(height int) (patches, bytes int) {
		e := s.Begin(noise(384, height))
		defer e.Close()
		cached := m.caches
		require.True(t, e.Step(math.Inf(1)))
		return 128 * height / 3, 4*m.mostValues + cached
	}
	few, least := peak(96)
	many, most := peak(192)
	// That is a state, its turns, a quarter of a token's features, and a key and a value in BF16.
	require.Equal(t, 4*(144+72+64/4)+2*2*144, (most-least)/(many-few))
}

func TestAStepKeepsToItsBudget(t *testing.T) {
	const budget = 1e9
	s, m := meteredTower(t)
	e := s.Begin(noise(384, 192))
	defer e.Close()
	total, steps := 0, 0
	for done := false; !done; steps++ {
		m.flops = 0
		done = e.Step(budget)
		require.LessOrEqual(t, m.flops, int(budget))
		total += m.flops
	}
	require.Greater(t, float64(total), 0.75*budget*float64(steps))
}

func TestAnEncodingClosesAfterAnyStep(t *testing.T) {
	s, m := meteredTower(t)
	for steps, done := 0, false; !done; steps++ {
		e := s.Begin(noise(12, 6))
		for range steps {
			done = e.Step(0)
		}
		e.Close()
		e.Close()
		require.NoError(t, m.Sync(t.Context()))
		require.Zero(t, m.values, steps)
		require.Zero(t, m.caches, steps)
	}
}

func TestStandInsAgreeWithTheCPU(t *testing.T) {
	for vendor, start := range map[string]func(backend.GPUOptions) (backend.Backend, error){"cuda": cuda.New, "hip": hip.New} {
		t.Run(vendor, func(t *testing.T) {
			card := func() backend.Backend {
				b, err := start(backend.GPUOptions{Library: standin.Open(t, vendor).Path})
				require.NoError(t, err)
				return b
			}
			alone, dir, image := card(), wideHeads(t), severalTiles()
			t.Cleanup(func() { require.NoError(t, alone.Close()) })
			exact := openTower(t, dir, oneThread(t), quant.F32).encode(t, image, math.Inf(1))
			s := openTower(t, dir, alone, quant.F16)
			got := s.encode(t, image, math.Inf(1))
			require.Less(t, relativeError(exact, got), roundedError)
			require.Equal(t, got, s.encode(t, image, 5e6))

			var ranks []parallel.Rank
			for _, collective := range parallel.InProcess(2) {
				ranks = append(ranks, parallel.Rank{Backend: card(), Collective: collective})
			}
			s = openTower(t, dir, fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}, ranks...), quant.F16)
			require.Less(t, relativeError(exact, s.encode(t, image, 3e7)), roundedError)

			want := slices.Concat(fixture.ExpectedVision(t).Images["wide.png"].Features...)
			require.Less(t, relativeError(want, openTower(t, fixture.Vision(t), alone, quant.F32).encode(t, readPicture(t, "wide.png"), math.Inf(1))), roundedError)
		})
	}
}

func TestFaultsOfLoadingAreNamed(t *testing.T) {
	const block = "vision_tower.encoder.blocks.1."
	for want, edit := range map[string]func(fixture.Tensors){
		"no tensors of a vision tower":    func(ts fixture.Tensors) { clear(ts); ts.SetF32("lm_head.weight", []int{1}, 0) },
		block + "wqkv.bias is missing":    func(ts fixture.Tensors) { delete(ts, block+"wqkv.bias") },
		block + "wqkv.weight has shape":   func(ts fixture.Tensors) { ts[block+"wqkv.weight"] = ts[block+"wo.weight"] },
		"pos_emb.weight is missing":       func(ts fixture.Tensors) { delete(ts, "vision_tower.patch_embed.pos_emb.weight") },
		block + "norm2.bias is not part ": func(ts fixture.Tensors) { ts[block+"norm2.bias"] = ts[block+"norm1.bias"] },
	} {
		dir := fixture.Copy(t, "kimi-vision")
		fixture.EditTensors(t, dir, edit)
		_, err := tryTower(t, dir, checkpoint.Options{Backend: oneThread(t)}, quant.F32)
		require.ErrorContains(t, err, want)
	}
	_, err := tryTower(t, fixture.Path("kimi-vision"), checkpoint.Options{Backend: struct{ backend.Backend }{oneThread(t)}}, quant.F32)
	require.ErrorContains(t, err, "op.LayerNorm")
}
