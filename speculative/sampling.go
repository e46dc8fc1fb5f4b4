package speculative

import (
	"math"
	"slices"
)

// Sampling says how a token is chosen from logits. The zero value is greedy. The settings apply in the order of the
// fields, with a [Mask] after the penalties. Tokens with equal logits are kept or dropped together.
type Sampling struct {
	// Bias is added to the logits of its tokens. Minus infinity bans one.
	Bias map[int]float32
	// RepetitionPenalty divides the positive logits, and multiplies the negative
	// ones, of tokens in the prompt or the output. 0 and 1 mean none.
	RepetitionPenalty float64
	// PresencePenalty is subtracted from tokens in the output once, and
	// FrequencyPenalty once for each time that they occur.
	PresencePenalty, FrequencyPenalty float64
	// Temperature divides the logits. 0 takes the largest, and the lowest id in a tie.
	Temperature float64
	// TopK keeps that many of the likeliest tokens. 0 keeps all.
	TopK int
	// TopP keeps the fewest likeliest tokens whose probabilities add up to at least that share of what TopK kept. 0
	// and 1 keep all.
	TopP float64
	// MinP drops tokens less likely than that fraction of the likeliest.
	MinP float64
	// Seed determines the random numbers.
	Seed uint64
}

// Check returns an [ErrInvalid] that names a setting out of range, or nil.
func (s Sampling) Check(vocabulary int) error {
	if err := s.checkRanges(); err != nil {
		return err
	}
	banned, stray := 0, []int(nil)
	for token, bias := range s.Bias {
		if !(bias <= math.MaxFloat32) {
			return invalidf("the bias of token %d is %v", token, bias)
		}
		if token < 0 || token >= vocabulary {
			stray = append(stray, token)
		} else if bias < -math.MaxFloat32 {
			banned++
		}
	}
	if banned >= vocabulary {
		return invalidf("the bias bans every token")
	}
	slices.Sort(stray)
	return checkTokens("biased", stray, vocabulary)
}

func (s Sampling) checkRanges() error {
	const largest = math.MaxFloat32
	for _, setting := range []struct {
		name, want       string
		value, low, high float64
	}{
		{"temperature", "0 or more", s.Temperature, 0, largest},
		{"top-k", "0 or more", float64(s.TopK), 0, largest},
		{"top-p", "from 0 to 1", s.TopP, 0, 1},
		{"min-p", "from 0 to 1", s.MinP, 0, 1},
		{"repetition penalty", "0 or more", s.RepetitionPenalty, 0, largest},
		{"presence penalty", "finite", s.PresencePenalty, -largest, largest},
		{"frequency penalty", "finite", s.FrequencyPenalty, -largest, largest},
	} {
		if !(setting.value >= setting.low && setting.value <= setting.high) {
			return invalidf("%s is %v; it must be %s", setting.name, setting.value, setting.want)
		}
	}
	return nil
}

func (s Sampling) penalizes() bool {
	return s.repeats() || s.PresencePenalty != 0 || s.FrequencyPenalty != 0
}

func (s Sampling) repeats() bool { return s.RepetitionPenalty != 0 && s.RepetitionPenalty != 1 }

// penalized returns the logit of a token that is in the text, count times in the output.
func (s Sampling) penalized(logit float32, count int) float32 {
	if s.repeats() {
		if logit > 0 {
			logit /= float32(s.RepetitionPenalty)
		} else {
			logit *= float32(s.RepetitionPenalty)
		}
	}
	if count > 0 {
		logit -= float32(s.PresencePenalty + s.FrequencyPenalty*float64(count))
	}
	return logit
}
