package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

func TestRefusalsNameTheCauseAndLeaveNothing(t *testing.T) {
	withFile := func(name, content string) string {
		dir := fixture.Copy(t, "llama")
		write(t, dir, name, content)
		return dir
	}
	withTensors := func(edit func(fixture.Tensors)) string {
		dir := fixture.Copy(t, "llama")
		fixture.EditTensors(t, dir, edit)
		return dir
	}
	const up = "model.layers.7.mlp.up_proj.weight"
	for _, c := range []struct{ flag, value, cause string }{
		{"-format", "", "required"},
		{"-shard-mb", "NaN", "-shard-mb is NaN"},
		{"-ignore", "_proj", "nothing to quantize"},
		{"-ignore", "dwon_proj", "dwon_proj matches no module"},
		{"-model", fixture.Path("llama-bias"), "groups wide"},
		{"-model", fixture.Path("eagle3-llama"), "nothing to quantize"},
		{"-model", fixture.Path("kimi-int4"), "already quantized"},
		{"-model", fixture.Path("gpt-oss"), "already quantized"},
		{"-model", fixture.Path("gpt-oss-bf16"), "gpt-oss cannot be written"},
		{"-model", t.TempDir(), configFile},
		{"-model", withFile("hf_quant_config.json", `{"quantization": {"quant_algo": "NVFP4"}}`), "already quantized"},
		{"-model", withFile(configFile, "null"), "not a JSON object"},
		{"-model", withFile(configFile, "{"), "not a JSON object"},
		{"-model", withTensors(func(ts fixture.Tensors) { ts.SpoilBF16(up, 70) }), up + " holds NaN"},
		{"-model", withTensors(func(ts fixture.Tensors) { copy(ts[up].Data, []byte{0x80, 0xff}) }), up + " holds NaN or infinity"},
		{"-model", withTensors(func(ts fixture.Tensors) { ts.SpoilBF16("model.norm.weight", 5) }), "model.norm.weight holds NaN"},
		{"-model", withTensors(func(ts fixture.Tensors) {
			ts[up] = safetensors.Tensor{DType: safetensors.F8E4M3, Shape: []int{1, 32}, Data: make([]byte, 32)}
		}), "already quantized"},
	} {
		parent := t.TempDir()
		_, err := newJob(t, "-model", fixture.Path("llama"), "-format", "nvfp4", "-out", filepath.Join(parent, "out"), c.flag, c.value).run(t.Context())
		require.ErrorContains(t, err, c.cause)
		require.Empty(t, list(t, parent), c.cause)
	}
}

func TestFlagsAreCheckedBeforeTheModelIsSought(t *testing.T) {
	_, err := newJob(t, "-model", "nobody/nothing", "-format", "int8", "-out", t.TempDir()).run(t.Context())
	require.ErrorContains(t, err, `"int8"; the choices are mxfp4, nvfp4, fp8 and int4`)
}

func TestAnOccupiedOutputIsLeftAlone(t *testing.T) {
	source, occupied := fixture.Copy(t, "llama"), t.TempDir()
	write(t, occupied, "notes", "mine")
	for out, cause := range map[string]string{
		occupied: "is not empty", filepath.Join(occupied, "notes"): "is not a folder", source + "/.": "is the source itself",
	} {
		_, err := newJob(t, "-model", source, "-format", "fp8", "-out", out).run(t.Context())
		require.ErrorContains(t, err, cause)
	}
	require.Equal(t, "mine", read(t, occupied, "notes"))
	require.Equal(t, list(t, fixture.Path("llama")), list(t, source))
}

func TestAnEmptyOutputIsFilled(t *testing.T) {
	require.Contains(t, list(t, quantize(t, fixture.Path("llama"), quant.FP8, "-out", t.TempDir())), configFile)
}

// disturbed runs a job, and calls disturb after its first tensor.
func disturbed(t *testing.T, source, out string, disturb func()) error {
	j := newJob(t, "-model", source, "-format", "fp8", "-out", out)
	j.progress = func(string, int64, int64) {
		disturb()
		disturb = func() {}
	}
	_, err := j.run(t.Context())
	return err
}

func TestAnOutputThatFillsMeanwhileIsLeftAlone(t *testing.T) {
	out := t.TempDir()
	require.Error(t, disturbed(t, fixture.Path("llama"), out, func() { write(t, out, "notes", "mine") }))
	require.Equal(t, []string{"notes"}, list(t, out))
}

func TestOfTwoRunsTheLaterWins(t *testing.T) {
	source, out := fixture.Path("llama"), filepath.Join(t.TempDir(), "out")
	require.Error(t, disturbed(t, source, out, func() { quantize(t, source, quant.Int4, "-out", out) }))
	require.Equal(t, fixture.ReadTensors(t, quantize(t, source, quant.Int4)), fixture.ReadTensors(t, out))
	require.Equal(t, []string{"out"}, list(t, filepath.Dir(out)))
}

func TestASourceCutShortMeanwhile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a mapped file cannot be cut short")
	}
	source, out := fixture.Copy(t, "llama"), t.TempDir()
	err := disturbed(t, source, out, func() { require.NoError(t, os.Truncate(filepath.Join(source, "model.safetensors"), 100_000)) })
	require.ErrorIs(t, err, safetensors.ErrTruncated)
	require.Empty(t, list(t, out))
}

func TestASignalLeavesNoModelAndARerunWorks(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM, os.Kill} {
		if runtime.GOOS == "windows" && signal != os.Kill {
			continue
		}
		parent := t.TempDir()
		out := filepath.Join(parent, "out")
		command := exec.CommandContext(t.Context(), os.Args[0], "-model", fixture.Path("llama"), "-format", "int4", "-shard-mb", "0.02", "-out", out)
		command.Env = append(os.Environ(), pauseVariable+"=1")
		stdout, err := command.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, command.Start())
		require.True(t, bufio.NewScanner(stdout).Scan())
		require.NoError(t, command.Process.Signal(signal))
		require.Error(t, command.Wait())

		require.NoDirExists(t, out)
		if signal == os.Kill {
			left := list(t, parent)
			require.Len(t, left, 1)
			require.NoFileExists(t, filepath.Join(parent, left[0], "output", configFile))
		} else {
			require.Empty(t, list(t, parent))
		}
		require.NotEmpty(t, logits(t, quantize(t, fixture.Path("llama"), quant.Int4, "-out", out), quant.None))
		require.Equal(t, []string{"out"}, list(t, parent))
	}
}

func TestOtherKindsOfCheckpointAreExplained(t *testing.T) {
	for name, kind := range fixture.OtherKinds(t) {
		_, err := newJob(t, "-model", kind.Path, "-format", "int4", "-out", filepath.Join(t.TempDir(), "out")).run(t.Context())
		require.Error(t, err, name)
		require.Regexp(t, kind.Says, err.Error(), name)
	}
}
