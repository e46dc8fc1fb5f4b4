package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/internal/testkit/standin"
	"github.com/eaglet/eaglet/quant"
)

func run(t *testing.T, arguments ...string) (string, error) {
	var s settings
	flags := flag.NewFlagSet("gpu-report", flag.ContinueOnError)
	s.declare(flags)
	require.NoError(t, flags.Parse(arguments))
	var out strings.Builder
	err := s.run(t.Context(), &out)
	t.Log("\n", &out)
	return out.String(), err
}

func TestEveryPartOnAStandIn(t *testing.T) {
	for _, name := range []string{"cuda", "hip"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := standin.Open(t, name)
			d.Configure(standin.Card{Devices: 3})
			text, err := run(t, "-shrink", "-backend", name, "-library", d.Path, "-nccl", d.Path, "-device", "1", "-peak-bandwidth", "1e6")
			require.NoError(t, err)
			for _, part := range partNames() {
				require.Contains(t, text, "\n"+part+" ok")
			}
			for _, want := range []string{"the times mean nothing", "under test", "ran 3 of", "80% MISSED", "give -peak-tflops", "the report took", "\nPASSED\n"} {
				require.Contains(t, text, want)
			}
			require.NotContains(t, text, "not fit")
			require.Regexp(t, `(?s)== round\n.*\n4 of 4 layers fit.*\npick +4 +0.004 +1.0 +4 .*== linear\n.*3 of 3 layers, bf16 experts.*\nscanDelta +2 `, text)
			require.Regexp(t, `(?s)== block\n.*7 tokens from its DFlash draft.*\n4 of 4 layers fit.*\npick +8 .*== linear\n`, text)
			require.Contains(t, text, "graphs true, DFlash 2 draft: the same bits")
			require.Regexp(t, `\n2 +round +5 +\d`, text)
			require.Regexp(t, `(?s)\nKimi K3, TP 8 +residuals +4 +\d.*\nQwen3.5-122B, TP 2 +recurrence +1 +\d.*\ngpt-oss-20b +experts +4 +\d`, text)
			require.Contains(t, text, "2 cards over NCCL pass")
			for _, l := range []link{throughHost, overNCCL} {
				require.Equal(t, 3, strings.Count(text, string(l)+": the same bits"), l)
				require.Regexp(t, string(l)+` +32 +\d`, text)
			}
			require.Equal(t, 2, strings.Count(text, "logits against one card's"))
			require.Zero(t, d.Live())
		})
	}
}

func TestFaultsOfTheCardFailTheReport(t *testing.T) {
	d := standin.Open(t, "cuda")
	d.Configure(standin.Card{WrongMatrixLayout: true})
	text, err := run(t, "-shrink", "-backend", "cuda", "-library", d.Path, "-only", "upload")
	require.EqualError(t, err, "these parts failed: opening")
	require.Contains(t, text, "plain kernels replace")
	require.Contains(t, text, "upload ok")
	require.NotContains(t, text, "conformance")

	d.Configure(standin.Card{Major: 7})
	text, err = run(t, "-shrink", "-backend", "cuda", "-library", d.Path)
	require.ErrorContains(t, err, "no usable GPU")
	require.Contains(t, text, "unusable: unsupported chip")
}

func TestNoGPUIsAFailure(t *testing.T) {
	text, err := run(t, "-backend", "hip", "-library", filepath.Join(t.TempDir(), "absent.so"))
	require.ErrorContains(t, err, "no usable GPU")
	require.Contains(t, text, "\nhip: no driver library")
	require.Contains(t, text, "\ncuda")
	require.Contains(t, text, "\nFAILED")
}

func TestBadFlagsAreNamed(t *testing.T) {
	for name, value := range map[string]string{
		"-only": "round,all", "-backend": "cpu", "-library": "libcuda.so", "-checks": "(", "-peak-tflops": "-1", "-gpu-memory": "2",
	} {
		text, err := run(t, name, value)
		require.ErrorContains(t, err, name)
		require.Empty(t, text)
	}
}

// onCPU returns a shrunken report whose card is a wrapped CPU backend, and its text.
func onCPU(wrap func(backend.Backend, backend.GPUOptions) backend.Backend) (*report, fmt.Stringer) {
	out, stock := new(strings.Builder), madeup.NewStock(shrunkenWorkload.stockBytes, shrunkenWorkload.stockBytes)
	r := &report{out: out, workload: shrunkenWorkload, stock: func() *madeup.Stock { return stock }}
	r.card.Memory = 1 << 30
	r.card.open = func(opts backend.GPUOptions) (backend.Backend, error) {
		b, err := cpu.New(cpu.Options{Threads: 1})
		return wrap(b, opts), err
	}
	return r, out
}

// skewed scales attention's scores by a factor, which depends on its rows.
type skewed struct {
	backend.Backend
	factor func(rows int) float32
}

func (s skewed) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	s.Backend.Attend(at, dst, queries, scale*s.factor(queries.Rows))
}

type unbiased struct{ backend.Backend }

func (u unbiased) Route(dst backend.Choices, logits backend.Tensor, _ backend.Weight, routing backend.Routing) {
	u.Backend.Route(dst, logits, nil, routing)
}

func TestChecksCatchWrongBackends(t *testing.T) {
	// A nudge is a few units in the last place, which only a comparison of bits can see.
	nudgedIf := func(condition bool) float32 {
		if condition {
			return 1.000001
		}
		return 1
	}
	for complaint, wrap := range map[string]func(backend.Backend, backend.GPUOptions) backend.Backend{
		"the logits are not the CPU's": func(b backend.Backend, _ backend.GPUOptions) backend.Backend {
			return skewed{b, func(int) float32 { return 1.1 }}
		},
		"the choices of experts are not the CPU's": func(b backend.Backend, _ backend.GPUOptions) backend.Backend { return unbiased{b} },
		"graphs false, model draft: the output has other bits": func(b backend.Backend, _ backend.GPUOptions) backend.Backend {
			return skewed{b, func(rows int) float32 { return nudgedIf(rows == 4*shrunkenSizes.Heads) }}
		},
		"graphs true, no draft: the output has other bits": func(b backend.Backend, opts backend.GPUOptions) backend.Backend {
			return skewed{b, func(int) float32 { return nudgedIf(opts.NoGraphs) }}
		},
	} {
		r, _ := onCPU(wrap)
		require.ErrorContains(t, r.checkModel(t.Context()), complaint)
	}

	r, text := onCPU(func(b backend.Backend, _ backend.GPUOptions) backend.Backend { return b })
	require.NoError(t, r.checkModel(t.Context()))
	// The CPU does not round as matrix units do.
	require.EqualError(t, r.checkConformance(t.Context()), "1 of them failed")
	require.Contains(t, text.String(), "MatMul/NaN/bf16")
}

// weightless accepts weights of any size, and holds none.
type weightless struct{ backend.Backend }

func (weightless) Load(m quant.Matrix, _ backend.LoadOptions) (backend.Weight, error) {
	return outline{m.Rows, m.Cols}, m.Check()
}

func (weightless) NewExperts([]backend.Expert) (backend.Experts, error) { return outline{}, nil }

func TestRealSizesAreCounted(t *testing.T) {
	r, _ := onCPU(func(b backend.Backend, _ backend.GPUOptions) backend.Backend { return weightless{b} })
	r.workload = realWorkload
	stock := madeup.NewStock(r.stockBytes, r.stockBytes)
	r.stock = func() *madeup.Stock { return stock }
	require.NoError(t, r.card.use(func(b backend.Backend) error {
		l, err := newLayer(r.maker(b))
		require.NoError(t, err)
		const attention, router, expert = 101_122_048, 384 * 7168, 3 * 2048 * 7168
		require.Equal(t, attention+router+9*expert, l.tokenValues)

		m := r.maker(b)
		for _, format := range []quant.Format{quant.BF16, quant.FP8, quant.Int4, quant.MXFP4, quant.NVFP4} {
			for _, p := range multiplies(r.timed) {
				p.prepare(m, format, m.Tensor(1, p.inputs))
			}
		}
		return errors.Join(m.Err, b.Sync(t.Context()))
	}))
}

func TestTheBinaryIsUnder25MB(t *testing.T) {
	if os.Getenv("EAGLET_TEST_STANDIN") == "" {
		t.Skip("set EAGLET_TEST_STANDIN=1 to build the program")
	}
	path := filepath.Join(t.TempDir(), "gpu-report")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", path, ".")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), t.Output()
	require.NoError(t, build.Run())
	info, err := os.Stat(path)
	require.NoError(t, err)
	t.Logf("%d bytes", info.Size())
	require.Less(t, info.Size(), int64(25e6))
}

func TestPartsEndOnTime(t *testing.T) {
	allowed := opening.seconds
	for _, p := range parts {
		allowed += p.seconds
	}
	require.LessOrEqual(t, allowed*time.Second, 8*time.Minute-20*time.Second, "the last part needs time to stop")

	r, text := onCPU(func(b backend.Backend, _ backend.GPUOptions) backend.Backend { return b })
	r.deadline = time.Now()
	require.True(t, r.attempt(t.Context(), part{name: "upload", run: (*report).timeUploads}))
	require.False(t, r.attempt(t.Context(), part{name: "model", run: (*report).checkModel, check: true}))
	require.Regexp(t, `(?s)upload CUT SHORT: out of time.*model FAILED: out of time`, text.String())
}

func TestKDARoundsAreCounted(t *testing.T) {
	const state, record, token = 128*128 + 3*384, 768, 6*128 + 1
	require.Equal(t, 4*32*(2*state+8*record+5*token), kdaPass{replayed: 4, sure: 1, drafted: 4}.layerBytes(realWorkload.linear.States, backend.DeltaVariant{}))
}

func TestSharesNeedAPeak(t *testing.T) {
	r := &report{peak: peak{teraflops: 500}.or(publishedPeaks["NVIDIA H200"])}
	require.Equal(t, "3000.0\t62.5%\t60% met", r.bandwidth(6e6, 2e-6, 0.6))
	require.Equal(t, "100.0\t20.0%\t40% MISSED", r.arithmetic(1e14, 2, prefillGoal))
	require.Equal(t, "2.5", r.bound(12e6))
	r.peak = peak{}
	require.Equal(t, "-", r.bound(12e6))
	require.Equal(t, "3000.0\t-\t60%", r.bandwidth(6e6, 2e-6, 0.6))
	require.Equal(t, [2]int{1, 2}, [2]int{r.missed, r.judged})
}
