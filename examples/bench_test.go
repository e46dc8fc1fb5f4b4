package examples_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

type benchFigures map[string]struct {
	Median, Min, Max float64
	Runs             []float64
}

type benchReport struct {
	stdout, stderr string
	rows           map[string]benchFigures // by table/data set/contender

	Settings map[string]string
	Machine  struct{ CPUs int }
	Backend  string
	Tables   []struct {
		Name string
		Rows []struct {
			DataSet   string `json:"data_set"`
			Contender string
			Figures   benchFigures
		}
	}
}

// benchFlags has the model draft for itself, so that every proposal is right.
func benchFlags(model string, more ...string) []string {
	return append([]string{"-model", model, "-draft", model, "-draft-quantize", "none", "-draft-tokens", "3", "-max-tokens", "9", "-ignore-eos", "-repeats", "2"}, more...)
}

// bench also checks that the mode describes its machine and draws a chart.
func bench(t *testing.T, arguments ...string) benchReport {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report")
	stdout, stderr := succeed(t, "bench", slices.Concat(arguments, []string{"-json", path, "-svg", path + ".svg"})...)
	r := fixture.JSON[benchReport](t, path)
	r.stdout, r.stderr, r.rows = stdout, stderr, map[string]benchFigures{}
	for _, table := range r.Tables {
		for _, row := range table.Rows {
			r.rows[table.Name+"/"+row.DataSet+"/"+row.Contender] = row.Figures
		}
	}
	require.Positive(t, r.Machine.CPUs)
	require.Contains(t, stdout, r.Backend)
	chart, err := os.ReadFile(path + ".svg")
	require.NoError(t, err)
	require.Contains(t, string(chart), r.Tables[0].Rows[0].Contender+"<")
	return r
}

func savePrompts(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestBenchDataSets(t *testing.T) {
	t.Parallel()
	llama, requests := mockPeer(t, "llama")
	cats := savePrompts(t, "cats.jsonl", `{"turns": ["the cat"]}`+"\n\nnot JSON\n")
	dogs := savePrompts(t, "dogs.jsonl", `{"prompt": "a dog"}`+"\n"+`{"prompt": "`+strings.Repeat("the dog ", 60)+`"}`)
	r := bench(t, append(benchFlags(chatModel(t), llama...), "-llama-draft", "d", "-llama-settings", "plain,3:0", "-llama-args", "-fa on",
		"-prompts", cats+"#1", "-prompts", dogs, "-temperature", "0.7", "-seed", "5", "-max-prompt-tokens", "70")...)

	require.Regexp(t, `dogs +speculative( +[\d.]+ \([\d.]+-[\d.]+\)){3} +2 +4.00 +1.00 `, r.stdout)
	require.Regexp(t, `cats +llama.cpp plain +10.00 `, r.stdout)
	require.Contains(t, r.stdout, "its fastest setting, llama.cpp 3:0")
	require.NotContains(t, r.stdout, "run 1 of 2")
	require.Contains(t, r.stderr, "run 1 of 2")
	require.Subset(t, r.Settings, map[string]string{"temperature": "0.7", "seed": "5", "quantize": "none"})

	const speed = "decode_tokens_per_second"
	plain, drafted := r.rows["decode/all/plain"], r.rows["decode/all/speculative"]
	require.Equal(t, []float64{3}, drafted["samples"].Runs)
	require.Equal(t, []float64{27, 27}, drafted["output_tokens"].Runs)
	for run := range 2 {
		require.InDelta(t, drafted[speed].Runs[run]/40, drafted["over_llama"].Runs[run], 1e-6)
		require.InDelta(t, plain[speed].Runs[run]/10, plain["over_llama"].Runs[run], 1e-6)
		require.InDelta(t, drafted[speed].Runs[run], plain[speed].Runs[run]*drafted["over_plain"].Runs[run], 1e-6)
	}
	require.Contains(t, r.rows["passes/no context/8-row pass"], "over_one_row")

	asked := requests()
	require.Len(t, asked, 3*2*2)
	for i, request := range asked {
		repeat := i / 2 % 2
		require.Equal(t, repeat > 0, request.Reuse)
		require.Equal(t, []*float64{new(0.7), new(float64(5 + repeat)), new(0.0), new(1.0), new(0.0)},
			[]*float64{request.Temperature, request.Seed, request.TopK, request.TopP, request.MinP})
		require.Equal(t, "on", valueOf(request.Arguments, "-fa"))
	}
	require.Len(t, asked[len(asked)-1].Prompt, 70)
}

func TestBenchWithASchema(t *testing.T) {
	t.Parallel()
	const schema = `{"const":true}`
	llama, requests := mockPeer(t, "llama")
	r := bench(t, append(benchFlags(chatModel(t), llama...), "-schema", savePrompts(t, "schema.json", schema), "-ignore-eos=false", "-max-tokens", "20")...)

	const speed = "decode_tokens_per_second"
	with, without := r.rows["decode/built-in/speculative"], r.rows["decode/built-in/unconstrained"]
	require.Less(t, with["output_tokens"].Max, without["output_tokens"].Min)
	require.Equal(t, with["output_tokens"], r.rows["decode/built-in/plain"]["output_tokens"])
	require.InDelta(t, with[speed].Runs[0]/without[speed].Runs[0], with["over_unconstrained"].Runs[0], 1e-6)
	require.JSONEq(t, schema, string(requests()[0].Schema))
}

func TestBenchWithAPredictionFixedDepthsAndALookup(t *testing.T) {
	t.Parallel()
	ik, requests := mockPeer(t, "ik")
	prompts := savePrompts(t, "edits.jsonl", `{"prompt": "the cat", "predicted_output": "the dog sat on the cat"}`)
	r := bench(t, append(benchFlags(chatModel(t), ik...), "-prompts", prompts, "-fixed-depths", "2,1", "-ik-settings", "suffix:n_max=3+n_min=1")...)

	speed := func(contender string) float64 {
		return r.rows["decode/edits/"+contender]["decode_tokens_per_second"].Runs[0]
	}
	ours := r.rows["decode/edits/speculative"]
	require.InDelta(t, speed("speculative")/speed("unpredicted"), ours["over_unpredicted"].Runs[0], 1e-6)
	require.Equal(t, 2.0, r.rows["decode/edits/depth 1"]["acc_len"].Median)
	best := regexp.MustCompile(`over best depth: speculative is compared with (depth [12])`).FindStringSubmatch(r.stdout)
	require.Len(t, best, 2)
	require.InDelta(t, speed("speculative")/speed(best[1]), ours["over_best_fixed_depth"].Runs[0], 1e-6)
	require.Regexp(t, `after \d+ tokens +64-row pass`, r.stdout)
	require.Equal(t, "suffix:n_max=3,n_min=1", valueOf(requests()[0].Arguments, "--spec-type"))

	_, stderr, err := run(t, "bench", benchFlags(chatModel(t), "-prompts", savePrompts(t, "bad.jsonl", `{"prompt": "a", "predicted_output": 3}`))...)
	require.Error(t, err)
	require.Contains(t, stderr, "predicted_output")
}

func TestBenchSeveralPeers(t *testing.T) {
	t.Parallel()
	llama, askedLlama := mockPeer(t, "llama")
	ik, askedIK := mockPeer(t, "ik")
	r := bench(t, slices.Concat(benchFlags(chatModel(t), "-context", "40", "-prefill", "30", "-concurrent", "2", "-repeats", "1"),
		llama, []string{"-llama-draft", "d", "-llama-settings", "plain,3"},
		ik, []string{"-ik-draft", "e", "-ik-settings", "plain,7:0.5", "-ik-args", "-rtr"})...)

	require.Regexp(t, `over llama.cpp +over ik_llama.cpp +over best peer`, r.stdout)
	require.Contains(t, r.stdout, "over best peer: speculative is compared with ik_llama.cpp 7:0.5")
	for ours, llamaSpeed := range map[string]float64{"plain": 10, "speculative": 40} {
		figures := r.rows["context/40 tokens/"+ours]
		for ratio, theirs := range map[string]float64{"over_llama": llamaSpeed, "over_ik": 2 * llamaSpeed, "over_best_peer": 2 * llamaSpeed} {
			require.InDelta(t, figures["decode_tokens_per_second"].Median/theirs, figures[ratio].Median, 1e-6)
		}
		for _, table := range []string{"prefill/30 tokens/", "concurrent/2 requests/"} {
			figures := r.rows[table+ours]
			require.Contains(t, figures, "over_best_peer")
			require.Equal(t, min(figures["over_llama"].Median, figures["over_ik"].Median), figures["over_best_peer"].Median)
		}
	}
	require.Contains(t, strings.Join(askedLlama()[1].Arguments, " "), "--spec-type draft-simple --spec-draft-n-max 3 --spec-draft-p-min 0 -md d --host")
	require.Contains(t, strings.Join(askedIK()[1].Arguments, " "), "--spec-type draft:n_max=7,p_min=0.5 -md e -rtr --host")
}

func TestBenchCountsTheWeightsThatATokenReads(t *testing.T) {
	t.Parallel()
	megabytes := func(model string, more ...string) float64 {
		r := bench(t, append([]string{"-model", model, "-draft", "none", "-max-tokens", "3", "-ignore-eos", "-repeats", "1", "-context", "20"}, more...)...)
		require.NotContains(t, r.rows, "context/20 tokens/speculative")
		figures := r.rows["context_memory/20 tokens/plain"]
		require.Contains(t, figures, "read_gigabytes_per_second")
		return figures["weight_megabytes"].Median
	}
	dense, experts := chatModel(t), fixture.Copy(t, "kimi")
	require.NoError(t, os.Remove(filepath.Join(experts, "expected.json")))
	require.NoError(t, os.CopyFS(experts, os.DirFS("../speculative/chat/testdata/unknowns")))
	require.Less(t, megabytes(dense, "-quantize", "int8"), 0.7*megabytes(dense))
	stored, err := os.Stat(filepath.Join(experts, "model.safetensors"))
	require.NoError(t, err)
	require.InDelta(t, 0.5, 1e6*megabytes(experts)/float64(stored.Size()), 0.4)
}

func TestBenchLongPromptsAndLoad(t *testing.T) {
	t.Parallel()
	llama, requests := mockPeer(t, "llama")
	r := bench(t, append(benchFlags(chatModel(t), llama...), "-context", "150", "-prefill", "77", "-concurrent", "3", "-no-plain", "-max-prompt-tokens", "30")...)
	require.NotContains(t, r.rows, "context/150 tokens/plain")
	require.Equal(t, []float64{150}, r.rows["context/150 tokens/speculative"]["prompt_tokens"].Runs)
	require.Equal(t, []float64{4, 4}, r.rows["context/150 tokens/speculative"]["acc_len"].Runs)
	require.InDeltaSlice(t, []float64{77 / 0.005, 77 / 0.005}, r.rows["prefill/77 tokens/llama.cpp plain"]["prefill_tokens_per_second"].Runs, 1e-6)
	require.Len(t, r.rows["concurrent/3 requests/speculative"]["over_llama"].Runs, 2)

	var lengths, answers []int
	for i, request := range requests() {
		lengths, answers = append(lengths, len(request.Prompt)), append(answers, request.Predict)
		require.Equal(t, i == 1, request.Reuse)
		context, _ := strconv.Atoi(valueOf(request.Arguments, "-c"))
		slots, _ := strconv.Atoi(valueOf(request.Arguments, "-np"))
		require.Equal(t, i >= 4, slots == 3)
		require.Greater(t, context/slots, len(request.Prompt)+request.Predict)
	}
	require.Equal(t, []int{150, 150, 77, 77, 30, 30, 30, 30, 30, 30}, lengths)
	require.Equal(t, []int{9, 9, 1, 1, 9, 9, 9, 9, 9, 9}, answers)
}

func TestBenchHistoryTimerAndRanks(t *testing.T) {
	t.Parallel()
	model, prompts := chatModel(t), savePrompts(t, "cats.jsonl", `{"prompt": "the cat"}`)
	r := bench(t, benchFlags(model, "-prompts", prompts, "-history", "64", "-timer", "-beside-one", "-pp", "2", "-repeats", "1")...)
	require.Contains(t, r.stderr, "will repeat")
	require.GreaterOrEqual(t, r.rows["history/second turn/warm"]["reused_tokens"].Median, 32.0)
	require.Equal(t, []float64{0}, r.rows["history/second turn/cold"]["reused_tokens"].Runs)
	late := r.rows["timer/decoding/speculative"]
	require.Positive(t, late["timers"].Median)
	require.True(t, slices.IsSorted([]float64{late["late_median_milliseconds"].Median, late["late_p99_milliseconds"].Median, late["late_worst_milliseconds"].Median}))
	require.Contains(t, r.rows["idle/idle/speculative"], "cpu_milliseconds_per_second")
	require.Contains(t, r.rows, "ranks/prefill/one backend")
	require.Regexp(t, `over one backend(?s).*rank 1 +\d`, r.stdout)
}

func TestBenchDivergence(t *testing.T) {
	t.Parallel()
	llama, requests := mockPeer(t, "llama")
	model := chatModel(t)
	r := bench(t, append(benchFlags(model, llama...), "-divergence-from", model, "-cache-type", "f32")...)
	require.Equal(t, []float64{0}, r.rows["divergence/all/eaglet"]["kl_nats_per_token"].Runs)
	require.Equal(t, []float64{100}, r.rows["divergence/all/eaglet"]["same_likeliest_percent"].Runs)
	require.Greater(t, r.rows["divergence/all/llama.cpp plain"]["kl_nats_per_token"].Median, 0.01)
	asked := requests()
	require.Len(t, asked, 3*9)
	require.Equal(t, asked[0].Prompt, asked[1].Prompt[:len(asked[1].Prompt)-1])
}

func TestBenchDivergenceOfTheArithmeticAlone(t *testing.T) {
	t.Parallel()
	model := chatModel(t)
	r := bench(t, benchFlags(model, "-divergence-from", model, "-divergence-from-f32", "-arithmetic", "f32", "-quantize", "int8", "-cache-type", "fp8")...)
	require.Positive(t, r.rows["divergence/all/eaglet"]["kl_nats_per_token"].Median)
	require.Equal(t, []float64{0}, r.rows["arithmetic_divergence/all/eaglet"]["kl_nats_per_token"].Runs)

	r = bench(t, benchFlags(model, "-divergence-from-f32")...)
	require.InDelta(t, 0, r.rows["arithmetic_divergence/all/eaglet"]["kl_nats_per_token"].Median, 0.01)
	require.Equal(t, []float64{27}, r.rows["arithmetic_divergence/all/eaglet"]["output_tokens"].Runs)
}

func TestBenchFailsWithACauseAndSparesFiles(t *testing.T) {
	t.Parallel()
	model, dir := chatModel(t), t.TempDir()
	earlier, fresh := savePrompts(t, "earlier", `{"prompt": "kept"}`), filepath.Join(dir, "fresh")
	llama, _ := mockPeer(t, "llama")
	ik, _ := mockPeer(t, "ik")
	for cause, arguments := range map[string][]string{
		"in line 2 of ":          {"-prompts", savePrompts(t, "bad.jsonl", "\n[]")},
		"in -svg, ":              {"-svg", filepath.Join(dir, "missing", "chart"), "-model", "never/opened"},
		"in -json, cannot open":  {"-json", dir, "-model", "never/opened"},
		"-json, cannot open .":   {"-json", ".", "-svg", "", "-model", "never/opened"},
		"the same file":          {"-svg", earlier},
		"overwrite the prompts":  {"-prompts", earlier},
		"exceed the context":     {"-context", "60", "-max-context", "64"},
		"built-in prompt 1, its": {"-max-context", "8"},
		"must not be negative":   {"-prefill", "-1"},
		"-temperature is NaN":    {"-temperature", "NaN"},
		"no engine":              {"-no-plain", "-draft", "none"},
		"leave out -ignore-eos":  {"-schema", earlier},
		"cannot read " + dir:     {"-schema", dir, "-ignore-eos=false"},
		"such as 7:0.5":          slices.Concat(llama, []string{"-llama-draft", "d", "-llama-settings", "3:lots"}),
		"-ik-model go together":  {"-ik-server", "s"},
		"must be above 0":        {"-fixed-depths", "2,0"},
		"-fixed-depths times":    {"-fixed-depths", "2", "-draft", "none"},
		"needs -ik-draft":        slices.Concat(ik, []string{"-ik-settings", "3:0"}),
		"not run ik_llama.cpp":   slices.Concat(ik, []string{"-timer"}),
		"by token id":            slices.Concat(ik, []string{"-divergence-from", model}),
		"ik_llama.cpp plain, ":   slices.Concat(llama, ik, []string{"-ik-model", filepath.Join(dir, "missing")}),
		"llama-server ended":     slices.Concat(llama, []string{"-llama-model", filepath.Join(dir, "missing")}),
	} {
		stdout, stderr, err := run(t, "bench", append(benchFlags(model, "-json", earlier, "-svg", fresh), arguments...)...)
		require.Error(t, err)
		require.Empty(t, stdout)
		require.Contains(t, stderr, cause)
		require.NoFileExists(t, fresh)
		kept, err := os.ReadFile(earlier)
		require.NoError(t, err)
		require.JSONEq(t, `{"prompt": "kept"}`, string(kept))
	}
}
