package speculative

import (
	"errors"

	"github.com/eaglet/eaglet/internal/fault"
)

// Errors are wrapped with their details; match them with [errors.Is].
var (
	// ErrInvalid marks an option, request, proposal, verdict, step or result that breaks its contract.
	ErrInvalid = errors.New("invalid argument")
	// ErrMismatch marks a draft that was made for another vocabulary, hidden size or number of layers.
	ErrMismatch = errors.New("draft does not fit the target")
	// ErrContextLength marks tokens that do not fit the context, such as a prompt that leaves no room for output.
	// Output that fills the context ends with [FinishLength] instead.
	ErrContextLength = errors.New("context length exceeded")
	// ErrNotFinite marks logits from which no token can be chosen, because one is NaN or +∞, or all are −∞.
	ErrNotFinite = errors.New("logits are not finite")
)

func invalidf(format string, args ...any) error {
	return fault.Errorf(ErrInvalid, format, args...)
}

func checkTokens(what string, tokens []int, vocabulary int) error {
	for _, token := range tokens {
		if token < 0 || token >= vocabulary {
			return invalidf("%s token %d is outside the vocabulary of %d", what, token, vocabulary)
		}
	}
	return nil
}
