package openai

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// An apiError is an error as a client sees it. Its param is the field at fault, if any.
type apiError struct {
	status               int
	code, param, message string
}

func (e *apiError) Error() string { return e.message }

func errorf(status int, code, format string, args ...any) *apiError {
	return &apiError{status: status, code: code, message: fmt.Sprintf(format, args...)}
}

func unavailable(message string) *apiError {
	return &apiError{status: http.StatusServiceUnavailable, code: "unavailable", message: message}
}

// badRequest blames the request for err.
func badRequest(err error) *apiError {
	return errorf(http.StatusBadRequest, "invalid_value", "%v", err)
}

// refusal explains why the engine did not accept a request, whose prompt came from promptField.
func (h *handler) refusal(err error, promptField string) error {
	switch {
	case errors.Is(err, engine.ErrQueueFull):
		return errorf(http.StatusTooManyRequests, "rate_limit_exceeded", "%v", err)
	case errors.Is(err, speculative.ErrContextLength), errors.Is(err, chat.ErrTooLong):
		return &apiError{status: http.StatusBadRequest, code: "context_length_exceeded", param: promptField, message: err.Error()}
	case errors.Is(err, speculative.ErrInvalid):
		return badRequest(err)
	}
	return h.failure(err)
}

// failure explains the end of a request that was accepted. Even ErrInvalid is then the
// server's fault, such as a draft's bad proposal.
func (h *handler) failure(err error) error {
	if h.engine.Err() != nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return unavailable(err.Error())
	}
	return err
}

// describe returns the status and the body that OpenAI would give for err.
func describe(err error) (status int, body any) {
	e, known := errors.AsType[*apiError](err)
	if !known {
		e = errorf(http.StatusInternalServerError, "internal_error", "%v", err)
	}
	kind := "invalid_request_error"
	if e.status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if e.status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return e.status, map[string]any{"error": map[string]any{"message": shorten(e.message), "type": kind, "param": orNull(shorten(e.param)), "code": e.code}}
}

// shorten cuts the middle out of a text that quotes much of the request.
func shorten(text string) string {
	const kept = 1000
	if len(text) <= 2*kept {
		return text
	}
	return strings.ToValidUTF8(text[:kept]+" ... "+text[len(text)-kept:], "")
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
