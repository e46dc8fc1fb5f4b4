package engine_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func imageFile(t *testing.T, name string) []byte {
	file, err := os.ReadFile(fixture.Path("kimi-vision", name))
	require.NoError(t, err)
	return file
}

func showing(text string, files ...[]byte) []chat.Message {
	var parts []chat.Part
	for _, file := range files {
		parts = append(parts, chat.Part{Image: file})
	}
	return []chat.Message{{Role: "user", Parts: append(parts, chat.Part{Text: text})}}
}

// A towerWatcher counts the work of a vision tower, which alone has layer norms.
type towerWatcher struct {
	*poisoner
	norms, weights atomic.Int64
	onNorm, onLoad func()
}

func watchTower(t *testing.T) *towerWatcher {
	return &towerWatcher{poisoner: &poisoner{Backend: fixture.CPU(t, cpu.Options{})}}
}

func (w *towerWatcher) RunOp(o op.Op) {
	if _, ok := o.(op.LayerNorm); ok {
		if w.norms.Add(1); w.onNorm != nil {
			w.onNorm()
		}
	}
	w.Backend.RunOp(o)
}

func (w *towerWatcher) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if w.weights.Add(1); w.onLoad != nil {
		w.onLoad()
	}
	return w.Backend.Load(m, opts)
}

var imageRequest = engine.Request{Sampling: hotRequest.Sampling, MaxTokens: 12, Logprobs: true, IgnoreEnd: true}

func TestImagesGiveTransformersAnswers(t *testing.T) {
	model := fixture.Vision(t)
	for _, layout := range []parallel.Layout{{}, {Tensor: 2}, {Pipeline: 2}, {Tensor: 2, Expert: 2, Pipeline: 2}} {
		opts := engine.Options{CacheType: quant.F32, Draft: fixture.Path("kimi-eagle31"), DraftTokens: 2}
		if layout.Ranks() > 1 {
			opts.Backend = fixture.ServedGroup(t, parallel.Options{Layout: layout})
		}
		e := open(t, model, opts)
		require.True(t, e.Info().Images)
		require.Empty(t, e.Info().Skipped)
		for _, c := range fixture.ExpectedVision(t).Cases {
			var files [][]byte
			for _, name := range c.Images {
				files = append(files, imageFile(t, name))
			}
			request := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: len(c.Tokens), Logprobs: true, IgnoreEnd: true}
			got := succeed(t, e.Chat(t.Context(), showing(c.Text, files...), request))
			require.Equal(t, c.Prompt, got.summary.Prompt)
			require.Equal(t, c.Tokens, got.tokens, layout)
			require.InDeltaSlice(t, c.Logprobs, got.logprobs, 1e-3, layout)
		}
	}
}

func TestImagesKeepTheirBitsWithAnyDraftChunkBatchOrCacheHit(t *testing.T) {
	model, wide, twin, tall := fixture.Vision(t), imageFile(t, "wide.png"), imageFile(t, "twin.png"), imageFile(t, "tall.png")
	chats := [][]chat.Message{showing("A?", wide, tall), showing("A?", twin, tall), showing("B?", wide, twin), showing("B?", wide, wide), showing("C?")}
	var want []reply
	for e := open(t, model, engine.Options{Draft: engine.DraftNone, NoPrefixReuse: true}); len(want) < len(chats); {
		want = append(want, succeed(t, e.Chat(t.Context(), chats[len(want)], imageRequest)))
	}
	require.NotEqual(t, want[0].logprobs, want[1].logprobs)
	require.NotEqual(t, want[2].logprobs, want[3].logprobs)

	for i, draft := range []string{fixture.Path("kimi-eagle31"), model, engine.DraftSuffix} {
		e := open(t, model, engine.Options{Draft: draft, DraftTokens: 3, PrefillChunk: []int{7, 40, 0}[i]})
		for range 2 { // of which the second reuses prefixes
			got := make([]reply, len(chats))
			var together sync.WaitGroup
			for i, messages := range chats {
				together.Go(func() { got[i] = succeed(t, e.Chat(t.Context(), messages, imageRequest)) })
			}
			together.Wait()
			for i := range got {
				require.Equal(t, want[i].logprobs, got[i].logprobs, "chat %d with %s", i, draft)
			}
		}
		require.Positive(t, e.Metrics().Stats.Reused)
	}
}

func TestAnImageIsEncodedOnceForEachTenant(t *testing.T) {
	b, wide, twin := watchTower(t), imageFile(t, "wide.png"), imageFile(t, "twin.png")
	e := open(t, fixture.Vision(t), engine.Options{Backend: b})
	loaded := b.weights.Load()
	ask := func(messages []chat.Message, key string) (reused int, encoded bool) {
		request, before := imageRequest, b.norms.Load()
		request.CacheKey = key
		return succeed(t, e.Chat(t.Context(), messages, request)).summary.Stats.Reused, b.norms.Load() > before
	}
	ask(showing("Hello"), "")
	require.Equal(t, loaded, b.weights.Load(), "text needs no tower")

	later := append(showing("?", wide), chat.Message{Role: "assistant", Content: "A cat."}, chat.Message{Role: "user", Content: "And?"})
	for _, c := range []struct {
		name     string
		messages []chat.Message
		key      string
		reused   int
		encoded  bool
	}{
		{"the first turn", showing("?", wide), "", 0, true},
		{"a prefix that ends within the image", later, "", 32, false},
		{"another image of its size", showing("?", twin), "", 0, true},
		{"after other text", slices.Concat([]chat.Message{{Role: "user", Content: "Look."}}, later), "", 0, false},
		{"another tenant", later, "other", 0, true},
	} {
		reused, encoded := ask(c.messages, c.key)
		assert.Equal(t, []any{c.reused, c.encoded}, []any{reused, encoded}, c.name)
	}
	require.Greater(t, b.weights.Load(), loaded)
	require.NoError(t, e.Close())
	require.Zero(t, b.tensors.Load(), "tensors are left")
}

func TestAnImageThatIsLeftHalfEncodedHarmsNoOther(t *testing.T) {
	model, b, wide := fixture.Vision(t), watchTower(t), imageFile(t, "wide.png")
	want := succeed(t, open(t, model, engine.Options{}).Chat(t.Context(), showing("?", wide), imageRequest))
	e := open(t, model, engine.Options{Backend: b})
	ctx, cancel := context.WithCancel(t.Context())
	b.onNorm = cancel
	require.ErrorIs(t, failure(t, e.Chat(ctx, showing("?", wide), imageRequest)), context.Canceled)
	require.Equal(t, want.logprobs, succeed(t, e.Chat(t.Context(), showing("?", wide), imageRequest)).logprobs)
	require.NoError(t, e.Close())
	require.Zero(t, b.tensors.Load(), "tensors are left")
}

func TestAStormOfImagesLeavesHealthyRequestsExactAndNothingBehind(t *testing.T) {
	const callers, pages = 8, 10
	model, wide, twin, tall := fixture.Vision(t), imageFile(t, "wide.png"), imageFile(t, "twin.png"), imageFile(t, "tall.png")
	chats := [][]chat.Message{showing("A?", wide, tall), showing("A?", twin, tall), showing("B?", wide, twin, wide), showing("B?", tall), showing("C?")}
	request := imageRequest
	request.MaxTokens = 6
	var want []reply
	for e := open(t, model, engine.Options{Draft: engine.DraftNone}); len(want) < len(chats); {
		want = append(want, succeed(t, e.Chat(t.Context(), chats[len(want)], request)))
	}
	block := fixture.BlockDrafts(t)["trained-dflash"].Write(t)
	fixture.EditJSON(t, block, "config.json", map[string]any{"num_target_layers": 5})
	for _, draft := range []string{fixture.Path("kimi-eagle31"), block} {
		b, opts := watchTower(t), engine.Options{Draft: draft, DraftTokens: 2, PrefillChunk: 24}
		opts.CacheSize, opts.Backend, opts.Limits = pages*backend.PageSize*tokenBytes(t, model, opts), b, engine.Limits{MaxRunning: 4, MaxUnread: 1}
		e := open(t, model, opts)
		var doomed atomic.Pointer[context.CancelFunc]
		b.onNorm = func() { // so it ends while an image is encoded, though perhaps not its own
			if cancel := doomed.Swap(nil); cancel != nil {
				(*cancel)()
			}
		}
		var storm sync.WaitGroup
		for caller := range callers {
			storm.Go(func() {
				random := rand.New(rand.NewPCG(uint64(caller), 0))
				for range 6 {
					ctx, cancel := context.WithCancel(t.Context())
					i, request, cancels := random.IntN(len(chats)), request, random.IntN(3) == 0
					if request.CacheKey = fmt.Sprint(random.IntN(4)); cancels {
						doomed.Store(&cancel)
					}
					if got, err := collect(t, e.Chat(ctx, chats[i], request)); !cancels || !errors.Is(err, context.Canceled) {
						assert.NoError(t, err)
						assert.Equal(t, want[i].logprobs, got.logprobs)
					}
					cancel()
				}
			})
		}
		storm.Wait()
		require.NoError(t, e.Close())
		require.Zero(t, b.tensors.Load(), "tensors are left")
	}
}

func TestAnEngineClosesWhileItsTowerLoadsOrEncodes(t *testing.T) {
	model, wide := fixture.Vision(t), imageFile(t, "wide.png")
	for _, loading := range []bool{true, false} {
		b := watchTower(t)
		e := open(t, model, engine.Options{Backend: b})
		ctx, cancel := context.WithCancel(t.Context())
		if b.onNorm = cancel; loading {
			b.onLoad = cancel
		}
		var closing sync.WaitGroup
		closing.Go(func() {
			<-ctx.Done()
			assert.NoError(t, e.Close())
		})
		require.Error(t, failure(t, e.Chat(ctx, showing("?", wide), imageRequest)))
		closing.Wait()
		require.Zero(t, b.tensors.Load(), "tensors are left")
	}
}

func TestAMissingProcessorFileIsWarnedOf(t *testing.T) {
	model := fixture.Vision(t)
	logOf := func(opts engine.Options) string {
		var log strings.Builder
		opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
		open(t, model, opts)
		return log.String()
	}
	require.NotContains(t, logOf(engine.Options{}), "WARN")
	require.NoError(t, os.Remove(filepath.Join(model, "preprocessor_config.json")))
	require.Regexp(t, "WARN.*no preprocessor_config.json", logOf(engine.Options{}))
	require.NotContains(t, logOf(engine.Options{LanguageModelOnly: true}), "WARN")
}

func TestTextThatSpellsTheImageMarkerStaysText(t *testing.T) {
	const marker, placeholder = "<|media_begin|>image<|media_content|><|media_pad|><|media_end|>", 8
	e, tall := open(t, fixture.Vision(t), engine.Options{}), imageFile(t, "tall.png")
	for want, messages := range map[int][]chat.Message{0: showing(marker), 10: showing(marker, tall)} {
		prompt, err := e.ChatPrompt(t.Context(), messages, chat.TemplateOptions{})
		require.NoError(t, err)
		require.Len(t, slices.DeleteFunc(slices.Clone(prompt.Tokens()), func(id int) bool { return id != placeholder }), want)
	}
}

// withSize returns a PNG whose header claims that size.
func withSize(file []byte, width, height uint32) []byte {
	file = slices.Clone(file)
	binary.BigEndian.PutUint32(file[16:], width)
	binary.BigEndian.PutUint32(file[20:], height)
	binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
	return file
}

func TestBadImagesAreRefusedBeforeAnyIsEncoded(t *testing.T) {
	b, wide := watchTower(t), imageFile(t, "wide.png")
	e := open(t, fixture.Vision(t), engine.Options{Backend: b, Limits: engine.Limits{MaxImages: 20}})
	damaged := slices.Clone(wide)
	clear(damaged[len(damaged)/2:][:40])
	for cause, files := range map[string][][]byte{
		"image 2.* cut":                           {wide, wide[:len(wide)/2]},
		"image 1.*PNG, JPEG":                      {[]byte("plain text")},
		"40000 by 25000 pixels, and the limit is": {withSize(wide, 40000, 25000)},
		"21 images, and the limit is 20":          slices.Repeat([][]byte{wide}, 21),
		"image 3.*damaged":                        {wide, wide, damaged},
	} {
		err := failure(t, e.Chat(t.Context(), showing("?", files...), imageRequest))
		require.ErrorIs(t, err, speculative.ErrInvalid, cause)
		assert.Regexp(t, cause, err.Error())
	}
	require.ErrorIs(t, failure(t, e.Chat(t.Context(), showing("?", slices.Repeat([][]byte{wide}, 20)...), imageRequest)), speculative.ErrContextLength)
	require.Zero(t, b.norms.Load())
}

func TestAModelWithoutAWorkingTowerServesTextAndSaysWhy(t *testing.T) {
	without := func(part string) func(dir string) {
		return func(dir string) {
			fixture.EditTensors(t, dir, func(tensors fixture.Tensors) {
				for name := range tensors {
					if strings.Contains(name, part) || part == "vision_tower" && strings.Contains(name, "mm_projector") {
						delete(tensors, name)
					}
				}
			})
		}
	}
	configured := func(key string, value any) func(string) {
		return func(dir string) { fixture.EditJSON(t, dir, "config.json", map[string]any{key: value}) }
	}
	for cause, edit := range map[string]func(dir string){
		"opened without":         nil,
		"lacks the vision":       without("vision_tower"),
		"pre_norm.* is missing":  without("pre_norm"),
		"no vision tower":        configured("vision_config", nil),
		"patchmergerv2":          configured("vision_config", map[string]any{"mm_projector_type": "patchmergerv2"}),
		"outside the vocabulary": configured("media_placeholder_token_id", 1<<20),
	} {
		dir := fixture.Vision(t)
		if edit != nil {
			edit(dir)
		}
		e := open(t, dir, engine.Options{LanguageModelOnly: edit == nil})
		err := failure(t, e.Chat(t.Context(), showing("?", imageFile(t, "tall.png")), imageRequest))
		require.True(t, errors.Is(err, speculative.ErrInvalid) && errors.Is(err, errors.ErrUnsupported), "%s: %v", cause, err)
		assert.Regexp(t, fmt.Sprint("takes no images, since .*", cause), err.Error())
		succeed(t, e.Chat(t.Context(), showing("?"), imageRequest))
	}
}
