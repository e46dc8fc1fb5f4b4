package speculative_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

const placeholder = 3

// A seeingTarget takes passTime for a pass, and a second to encode each token of an image.
type seeingTarget struct {
	spectest.Target
	passTime time.Duration
}

type seeingSequence struct {
	speculative.Sequence
	image speculative.Image
	left  time.Duration
}

func (*seeingTarget) Token() int          { return placeholder }
func (*seeingTarget) Tokens(int, int) int { return 2 }

func (s *seeingTarget) Info() speculative.TargetInfo {
	info := s.Target.Info()
	info.Vision = s
	return info
}

func (s *seeingTarget) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.Sequence, int, error) {
	inner, reused, err := s.Target.Open(ctx, opts)
	seq := &seeingSequence{Sequence: inner}
	if len(opts.Images) > 0 {
		seq.image, seq.left = opts.Images[0], time.Duration(opts.Images[0].Tokens)*time.Second
	}
	return seq, reused, err
}

func (s *seeingTarget) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	time.Sleep(s.passTime)
	for i, step := range steps {
		steps[i].Sequence = step.Sequence.(*seeingSequence).Sequence
	}
	return s.Target.Forward(ctx, steps)
}

var errDamaged = errors.New("damaged")

func (s *seeingSequence) Encode(_ context.Context, tokens int, limit time.Duration) (bool, error) {
	if string(s.image.File()) == "damaged" {
		return false, errDamaged
	} else if tokens <= s.image.At {
		return true, nil
	}
	spent := min(limit, s.left)
	time.Sleep(spent)
	s.left -= spent
	return s.left == 0, nil
}

func withImage(file string) speculative.Request {
	return speculative.Request{Prompt: []int{1, placeholder, placeholder, 2}, Images: []speculative.Image{speculative.NewImage([]byte(file), 1, 2)}, MaxTokens: 1}
}

func TestOthersKeepStreamingWhileImagesAreEncoded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pass = 100 * time.Millisecond
		decoder := newDecoder(t, &seeingTarget{passTime: pass}, speculative.Options{})
		text := start(t, decoder, speculative.Request{Prompt: []int{1}, MaxTokens: 100})
		first, second, damaged := start(t, decoder, withImage("a")), start(t, decoder, withImage("b")), start(t, decoder, withImage("damaged"))
		for rounds := 1; !second.Done(); rounds++ {
			began := time.Now()
			decoder.Round(t.Context(), text, first, second, damaged)
			require.LessOrEqual(t, time.Since(began), 2*pass, "images get as much time as text, however many there are")
			require.Len(t, text.Tokens(), rounds)
			require.ErrorIs(t, damaged.Err(), errDamaged)
			require.Equal(t, rounds > 20, first.Done())
		}
		require.Len(t, text.Tokens(), 41)
		require.Equal(t, 2*time.Second+pass, second.Stats().PrefillTime)
		require.Equal(t, 40*pass, text.Stats().DecodeTime)
	})
}

func TestImagesMustLieOnPlaceholders(t *testing.T) {
	decoder, file := newDecoder(t, new(seeingTarget), speculative.Options{}), []byte("a")
	request := withImage("a")
	require.NoError(t, decoder.Check(request))
	require.ErrorContains(t, newDecoder(t, new(spectest.Target), speculative.Options{}).Check(request), "takes only text")
	for _, c := range []struct {
		cause  string
		images []speculative.Image
	}{
		{"image 1 is empty", []speculative.Image{{At: 1, Tokens: 2}}},
		{"other than the placeholder", []speculative.Image{speculative.NewImage(file, 0, 2)}},
		{"within the prompt", []speculative.Image{speculative.NewImage(file, 2, 3)}},
		{"within the prompt", []speculative.Image{speculative.NewImage(file, -1, 1)}},
		{"image 2 has", []speculative.Image{speculative.NewImage(file, 1, 2), speculative.NewImage(file, 2, 1)}},
	} {
		request.Images = c.images
		err := decoder.Check(request)
		require.ErrorIs(t, err, speculative.ErrInvalid)
		require.ErrorContains(t, err, c.cause)
	}
}
