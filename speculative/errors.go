package speculative

import (
	"errors"

	"github.com/eaglet/eaglet/internal/fault"
)

// Errors are wrapped with their details; match them with [errors.Is].
var (
	// ErrInvalid marks an option, request, proposal or step that breaks its contract.
	ErrInvalid = errors.New("invalid argument")
	// ErrMismatch marks a draft that was made for another target.
	ErrMismatch = errors.New("draft does not fit the target")
	// ErrContextLength marks tokens that do not fit the context.
	ErrContextLength = errors.New("context length exceeded")
	// ErrNotFinite marks logits from which no token can be chosen.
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
