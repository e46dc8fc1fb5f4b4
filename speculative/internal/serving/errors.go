package serving

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/picture"
)

// TooLong is the code of a prompt that does not fit the context.
const TooLong = "context_length_exceeded"

// An Error is what a client is told. Its Code is OpenAI's, and its Param the field at fault, if any.
type Error struct {
	Status               int
	Code, Param, Message string
	// logged is the message without any text from the request.
	logged string
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an error whose format is logged, with only the numbers among args.
// So text from a request belongs in args, and never in the format.
func Errorf(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...), logged: redact(format, args)}
}

// own is an argument of [Errorf] that has nothing of a request in it, and so may be logged.
type own string

func redact(format string, args []any) string {
	kept := make([]any, len(args))
	for i, arg := range args {
		_, isOwn := arg.(own)
		if value := reflect.ValueOf(arg); isOwn || value.CanInt() || value.CanFloat() || value.Kind() == reflect.Bool {
			kept[i] = arg
		} else {
			kept[i] = hidden
		}
	}
	return fmt.Sprintf(format, kept...)
}

// Unavailable returns a 503. Its message is logged.
func Unavailable(message string) *Error {
	return Errorf(http.StatusServiceUnavailable, "unavailable", "%s", own(message))
}

// BadRequest blames the request for err.
func BadRequest(err error) *Error {
	e := Errorf(http.StatusBadRequest, "invalid_value", "%v", err)
	e.logged = "the template, the tokenizer or the engine refused the request"
	return e
}

func badImage(err error) *Error {
	return &Error{Status: http.StatusBadRequest, Code: "invalid_image", Message: err.Error(), logged: "an image cannot be read"}
}

// Refusal explains why the engine did not accept a request, whose prompt came from promptField.
func (s *Server) Refusal(err error, promptField string) error {
	switch {
	case errors.Is(err, engine.ErrQueueFull):
		return Errorf(http.StatusTooManyRequests, "rate_limit_exceeded", "%s", own(err.Error()))
	case errors.Is(err, speculative.ErrContextLength), errors.Is(err, chat.ErrTooLong):
		return &Error{Status: http.StatusBadRequest, Code: TooLong, Param: promptField, Message: err.Error(), logged: "the prompt is too long"}
	case errors.Is(err, picture.ErrUnreadable):
		return badImage(err)
	case errors.Is(err, speculative.ErrInvalid):
		return BadRequest(err)
	}
	return s.failure(err)
}

// failure explains why a request failed after the engine had accepted it. By then even ErrInvalid is
// the server's fault, such as a draft's bad proposal. A damaged image is the exception, because images
// are decoded only after the request is accepted.
func (s *Server) failure(err error) error {
	if errors.Is(err, picture.ErrUnreadable) {
		return badImage(err)
	}
	if s.Engine.Err() != nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return Unavailable(err.Error())
	}
	return err
}

// describe returns err as the client sees it, and keeps it for the log.
func (r *Request) describe(err error) *Error {
	e, known := errors.AsType[*Error](err)
	if !known {
		e = Errorf(http.StatusInternalServerError, "internal_error", "%s", own(err.Error()))
	}
	r.record.fault = &Error{e.Status, e.Code, shorten(e.Param), shorten(e.Message), shorten(e.logged)}
	return r.record.fault
}

// shorten cuts the middle out of a text that quotes much of the request.
func shorten(text string) string {
	const kept = 1000
	if len(text) <= 2*kept {
		return text
	}
	return strings.ToValidUTF8(text[:kept]+" ... "+text[len(text)-kept:], "")
}
