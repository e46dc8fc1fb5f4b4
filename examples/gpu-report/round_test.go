package main

import (
	"context"
	"os"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cuda"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/internal/testkit/standin"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

func TestDecodeStillNamesTheRound(t *testing.T) {
	text, err := run(t, "-shrink", "-backend", "cuda", "-library", standin.OpenRecorder(t).Path, "-only", "decode")
	require.NoError(t, err)
	require.Contains(t, text, "\nround ok")
}

func TestFamiliesAreTimedAtTheirRealSizes(t *testing.T) {
	text, err := run(t, "-backend", "cuda", "-library", standin.OpenRecorder(t).Path, "-only", "families")
	require.NoError(t, err)
	require.NotContains(t, text, "not fit")
	require.Len(t, regexp.MustCompile(`(experts|attention|recurrence|residuals) +[14] +\d`).FindAllString(text, -1), 2*(4+3+2))
}

// lowMemory has room for so many matrices in INT4, and says that so many bytes are free.
type lowMemory struct {
	gpu
	room int
	free int64
}

func (c *lowMemory) FreeMemory() int64 { return min(c.free, c.gpu.FreeMemory()) }

func (c *lowMemory) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if m.Format == quant.Int4 {
		if c.room--; c.room < 0 {
			return nil, &backend.MemoryError{Needed: int64(len(m.Data))}
		}
	}
	return c.gpu.Load(m, opts)
}

// onLowMemory runs a part on the recorder, with shrunken models of 12 layers.
func onLowMemory(t *testing.T, run func(*report, context.Context) error, layers int, free int64) string {
	r, text := onCPU(nil)
	r.timed, r.linear = r.timed.WithLayers(12), r.linear.WithLayers(12)
	r.card.Name, r.card.options.Library = roundGoalCard, standin.OpenRecorder(t).Path
	r.card.open = func(opts backend.GPUOptions) (backend.Backend, error) {
		b, err := cuda.New(opts)
		require.NoError(t, err)
		return &lowMemory{b.(gpu), (layers - 1) * 3 * r.timed.Experts, free}, nil
	}
	require.NoError(t, run(r, t.Context()))
	return text.String()
}

func TestARoundOfFewerLayersScalesToTheWhole(t *testing.T) {
	whole, part := onLowMemory(t, (*report).timeRound, 12, 1<<30), onLowMemory(t, (*report).timeRound, 8, 1<<30)
	require.Contains(t, whole, "12 of 12 layers fit")
	require.Contains(t, part, "7 of 12 layers fit")
	require.Regexp(t, `\t5 (met|MISSED)\n.*\t7 (met|MISSED)\n`, part)
	kernels := func(text string) []string { return regexp.MustCompile(`(?m)^[a-z]\w+\t\d.*`).FindAllString(text, -1) }
	require.NotEmpty(t, kernels(whole))
	require.ElementsMatch(t, kernels(whole), kernels(part))

	require.Contains(t, onLowMemory(t, (*report).timeRound, leastLayers, 1<<30), "Too few layers fit")
}

func TestKimiLinearIsPackedBeforeItIsCut(t *testing.T) {
	const expertBytes = 12 * 6 * 3 * 64 * 64 * 2
	for free, want := range map[int64]string{
		2 * expertBytes: "12 of 12 layers, bf16", expertBytes: "12 of 12 layers, int4", expertBytes / 4: "8 of 12 layers, int4", 1: "Too few",
	} {
		require.Contains(t, onLowMemory(t, (*report).timeLinear, 12, free), want)
	}
}

// routeWatcher makes a card of the CPU's backend, and counts the experts that each verified batch chooses.
type routeWatcher struct {
	backend.Backend
	backend.VariantRecurrent
	distinct []int
}

func (*routeWatcher) FreeMemory() int64                 { return 1 << 40 }
func (*routeWatcher) Ops() []op.Op                      { return []op.Op{op.Lookup{}} }
func (w *routeWatcher) RunOp(o op.Op)                   { op.Run(w.Backend, o) }
func (*routeWatcher) Repeat(_ op.Routine, work func())  { work() }
func (*routeWatcher) TimeKernels(func(string, float64)) {}

func (w *routeWatcher) values(t backend.Tensor) []float32 {
	values := make([]float32, t.Rows*t.Cols)
	_ = w.Read(context.Background(), t, values) // a fault shows in the counts
	return values
}

func (w *routeWatcher) Pick(dst, logits backend.Tensor, _ backend.Weight, _ []backend.PickRule) {
	var picks []float32
	for row := range slices.Chunk(w.values(logits), logits.Cols) {
		picks = append(picks, float32(slices.Index(row, slices.Max(row))))
	}
	w.Write(dst, picks)
}

func (w *routeWatcher) Route(dst backend.Choices, logits backend.Tensor, bias backend.Weight, routing backend.Routing) {
	if w.Backend.Route(dst, logits, bias, routing); logits.Rows == 1+hollowHead.tokens {
		w.distinct = append(w.distinct, len(slices.Compact(slices.Sorted(slices.Values(w.values(dst.Experts))))))
	}
}

// Four tokens that chose at random would read 31 experts, and four that had grown alike 8.
func TestMadeUpTokensSpreadOverTheExperts(t *testing.T) {
	if os.Getenv("EAGLET_TEST_STANDIN") == "" {
		t.Skip("set EAGLET_TEST_STANDIN=1 to run a rank's share at its real width")
	}
	watcher, stock := new(routeWatcher), madeup.NewStock(realWorkload.stockBytes, realWorkload.stockBytes)
	r, _ := onCPU(func(b backend.Backend, _ backend.GPUOptions) backend.Backend {
		watcher.Backend, watcher.VariantRecurrent = b, b.(backend.VariantRecurrent)
		return watcher
	})
	r.stock = func() *madeup.Stock { return stock }
	s := subject{Sizes: madeup.K2.WithLayers(12), experts: quant.Int4, ranks: 8, drafter: hollowHead}
	require.NoError(t, r.useRank(t.Context(), s.ranks, func(b backend.Backend, _ *stocked) error {
		return s.withDecoder(t.Context(), b, func(decoder *speculative.Decoder) error {
			g, err := decoder.Start(t.Context(), speculative.Request{Prompt: s.prompt(16)})
			for i := 0; i < 3 && err == nil; i++ {
				decoder.Round(t.Context(), g)
			}
			require.NoError(t, g.Err())
			return g.Close()
		})
	}))
	t.Log("experts read by layer:", watcher.distinct)
	require.Len(t, watcher.distinct, 2*(s.Layers-1))
	require.Greater(t, slices.Sorted(slices.Values(watcher.distinct))[s.Layers-1], 20, "the median")
}

// A card that gains an optional interface would otherwise be timed without it.
func TestTheWrapperHidesNothingThatARoundUses(t *testing.T) {
	b, err := cuda.New(backend.GPUOptions{Library: standin.OpenRecorder(t).Path})
	require.NoError(t, err)
	defer func() { require.NoError(t, b.Close()) }()
	forNCCL := []string{"Drain", "Exchange", "Failure", "Join", "LinkLibraries", "OnCard", "Rehearse"}
	for method := range reflect.TypeOf(b).Methods() {
		_, shown := reflect.TypeFor[gpu]().MethodByName(method.Name)
		require.True(t, shown || slices.Contains(forNCCL, method.Name), "the interface gpu in rank.go lacks %s", method.Name)
	}
}
