package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

const greedyKernels = `
struct Args { float* values; };
KERNEL(lean, Args, 1024, 1) { a.values[threadIndex()] = 1; }
KERNEL(indexed, Args, 1024, 1) {
  float own[500];
  for (int i = 0; i < 500; i++) own[i] = a.values[i];
  barrier();
  a.values[0] = own[threadIndex()];
}
KERNEL(crowded, Args, 1024, 1) {
  float own[200];
  _Pragma("unroll") for (int i = 0; i < 200; i++) own[i] = a.values[1024 * i + threadIndex()];
  barrier();
  _Pragma("unroll") for (int i = 0; i < 200; i++) a.values[1024 * i + threadIndex()] = own[199 - i];
}`

func TestCompilersReportStacksAndSpills(t *testing.T) {
	if os.Getenv("EAGLET_CUDA_HOME") == "" {
		t.Skip("set EAGLET_CUDA_HOME, and install clang-22 and lld-22")
	}
	for name, v := range vendors {
		t.Run(name, func(t *testing.T) {
			sources := kernels.Sources()
			sources[kernels.Main] = greedyKernels
			built, err := v.compile(sources, v.chips[0])
			require.NoError(t, err)
			lean := built.usage["lean"]
			assert.Positive(t, lean.registers)
			assert.Zero(t, lean.stackBytes+lean.spills)
			assert.Positive(t, built.usage["indexed"].stackBytes)
			assert.Positive(t, built.usage["crowded"].spills)

			sources[kernels.Main] = "nonsense"
			_, err = v.compile(sources, v.chips[0])
			assert.ErrorContains(t, err, kernels.Main)
		})
	}
}

// fakeVendor gives images of the code, in which change has been made to a clean report.
func fakeVendor(code string, change func(map[string]usage)) vendor {
	return vendor{[]string{"one", "two"}, func(_ map[string]string, chip string) (image, error) {
		all := make(map[string]usage)
		for _, entry := range kernels.All {
			all[entry.Name()] = usage{registers: 40}
		}
		if change != nil && chip == "two" {
			change(all)
		}
		return image{chip, []byte(code), all}, nil
	}}
}

func TestGreedyKernelsAreNamed(t *testing.T) {
	name := kernels.All[kernels.Pick].Name()
	for _, change := range []func(map[string]usage){
		func(all map[string]usage) { all[name] = usage{spills: 4} },
		func(all map[string]usage) { all[name] = usage{stackBytes: 4} },
		func(all map[string]usage) { delete(all, name) },
	} {
		out := folder{dir: t.TempDir()}
		var report strings.Builder
		assert.ErrorContains(t, run(fakeVendor("code", change), "", out, &report), name+" on two")
		assert.Contains(t, report.String(), "40 registers")
		assert.NoFileExists(t, filepath.Join(out.dir, "one.gz"))
	}
}

func TestUnreadableReportIsRefused(t *testing.T) {
	_, err := ptxasLog.parse("Function properties for lean\n0 bytes stack frame\nUsed 8 registers")
	assert.ErrorContains(t, err, "spill stores")
}

func TestCheckFindsStaleImages(t *testing.T) {
	dir := t.TempDir()
	write, check := folder{dir: dir}, folder{dir: dir, checkOnly: true}
	old := fakeVendor("old", nil)
	assert.ErrorContains(t, run(old, "three", write, io.Discard), "not among")
	require.NoError(t, run(old, "one", write, io.Discard))
	assert.NoFileExists(t, filepath.Join(dir, kernels.HashFile))
	assert.ErrorContains(t, run(old, "", check, io.Discard), "two.gz")

	require.NoError(t, run(old, "", write, io.Discard))
	assert.ErrorContains(t, run(fakeVendor("new", nil), "", check, io.Discard), "one.gz does not match")
	assert.NoError(t, run(old, "", check, io.Discard))

	require.NoError(t, os.WriteFile(filepath.Join(dir, kernels.HashFile), []byte("stale"), 0o644))
	assert.ErrorContains(t, run(old, "", check, io.Discard), kernels.HashFile+" does not match")
}
