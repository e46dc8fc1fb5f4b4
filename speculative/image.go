package speculative

import (
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/eaglet/eaglet/internal/clock"
)

// Vision describes how images appear in a target's prompts: as a run of placeholder tokens. Its methods may be called
// from any goroutine.
type Vision interface {
	// Token returns the id of the placeholder.
	Token() int
	// Tokens returns the number of placeholders for an image of this size, in pixels.
	Tokens(width, height int) int
}

// An Image takes the place of some placeholder tokens in a prompt. Make it with [NewImage].
//
// Only the target sees the image. As in vLLM, a draft gets the placeholder's own embedding, and the target's hidden states.
type Image struct {
	// At is the position of its first placeholder, and Tokens their number.
	At, Tokens int

	file   []byte
	digest [sha256.Size]byte
}

// NewImage returns an image that replaces tokens placeholders, starting at position at. It copies file, which holds a
// PNG, JPEG, WebP or GIF image. The target decodes the file, unless it has that image cached.
func NewImage(file []byte, at, tokens int) Image {
	return Image{At: at, Tokens: tokens, file: slices.Clone(file), digest: sha256.Sum256(file)}
}

// File returns the bytes of the image's file. The caller must not change them.
func (i Image) File() []byte { return slices.Clip(i.file) }

// Digest returns the SHA-256 of the file.
func (i Image) Digest() [sha256.Size]byte { return i.digest }

// An ImageSequence is a [Sequence] that encodes its images in steps, so that a [Decoder] can run other generations in
// between. Forward must itself finish any encoding that it needs. If you wrap such a sequence, forward Encode too.
type ImageSequence interface {
	Sequence
	// Encode works on the images that begin within the prompt's first tokens positions, for roughly the time limit,
	// which may be 0. It reports whether those images are ready. After an error, the sequence must only be closed.
	Encode(ctx context.Context, tokens int, limit time.Duration) (ready bool, err error)
}

func (info TargetInfo) checkImages(prompt []int, images []Image) error {
	if len(images) > 0 && info.Vision == nil {
		return invalidf("the prompt has an image, but the model takes only text")
	}
	free := 0
	for i, image := range images {
		switch {
		case len(image.file) == 0:
			return invalidf("image %d is empty", i+1)
		case image.At < free || image.Tokens <= 0 || image.Tokens > len(prompt)-image.At:
			return invalidf("image %d has %d tokens at position %d; it must lie within the prompt, and after the image before it", i+1, image.Tokens, image.At)
		}
		free = image.At + image.Tokens
		placeholder := info.Vision.Token()
		if slices.ContainsFunc(prompt[image.At:free], func(token int) bool { return token != placeholder }) {
			return invalidf("image %d lies on tokens other than the placeholder, %d", i+1, placeholder)
		}
	}
	return nil
}

// encodeImages works on the images in each turn's next chunk, and returns the turns that are ready. It works for
// about as long as the last round took, so that images and text share the device.
func (d *Decoder) encodeImages(ctx context.Context, turns []*turn) []*turn {
	const shortest, longest = 25 * time.Millisecond, time.Second
	limit := min(max(d.lastRound, shortest), longest)
	return slices.DeleteFunc(turns, func(t *turn) bool {
		seq, ok := t.target.(ImageSequence)
		if !ok || !t.prefill || len(t.request.Images) == 0 {
			return false
		}
		start := clock.Now()
		ready, err := seq.Encode(ctx, t.committed+min(t.settled, d.opts.PrefillChunk), limit)
		took := clock.Since(start)
		if limit, t.stats.PrefillTime = max(limit-took, 0), t.stats.PrefillTime+took; err != nil {
			t.end(err)
		}
		return err != nil || !ready
	})
}
