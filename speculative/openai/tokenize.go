package openai

import (
	"context"
	"errors"
	"math"
	"net/http"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat"
)

func (h *handler) tokenize(r incoming) (func(responder) error, error) {
	withNames, field, encode := r.body.flag("return_token_strs"), "prompt", h.encodePrompt
	if r.body.has("messages") {
		field, encode = "messages", h.encodeMessages
	}
	ids, err := encode(r.Context(), r.body)
	switch {
	case errors.Is(err, chat.ErrTooLong), r.Context().Err() != nil && err != nil:
		return nil, h.refusal(err, field)
	case errors.As(err, new(*apiError)):
		return nil, err
	case err != nil:
		return nil, badRequest(err)
	}
	var names any
	if withNames && len(ids) > 0 {
		names = list{len(ids), func(i int) any { return h.speller.name(ids[i]) }}
	}
	tokens := list{len(ids), func(i int) any { return ids[i] }}
	r.held.release() // the body is done with
	return sendJSON(members{{"count", len(ids)}, {"max_model_len", h.info.MaxContext}, {"tokens", tokens}, {"token_strs", names}}), r.held.grow(bytesOf(ids))
}

func sendJSON(value any) func(responder) error {
	return func(out responder) error {
		out.json(http.StatusOK, value)
		return nil
	}
}

func (h *handler) encodePrompt(ctx context.Context, body object) ([]int, error) {
	body.require("prompt")
	text, addSpecial := body.text("prompt"), true
	body.read("add_special_tokens", "true or false", &addSpecial)
	if err := body.err(); err != nil {
		return nil, err
	}
	tokenizer, err := h.engine.Tokenizer()
	if err != nil {
		return nil, err
	}
	return tokenizer.EncodeContext(ctx, text, chat.EncodeOptions{Bare: !addSpecial})
}

func (h *handler) encodeMessages(ctx context.Context, body object) ([]int, error) {
	if body.has("prompt") {
		body.invalid("prompt", "cannot be given with messages")
	}
	messages, opts := readConversation(body, readTools(body))
	if err := body.err(); err != nil {
		return nil, err
	}
	template, err := h.engine.Template()
	if err != nil {
		return nil, err
	}
	// A conversation may be counted even if it does not fit the context. But its template can make
	// it far longer than its body, so it may have no more tokens than a raw prompt could.
	return template.EncodeContext(ctx, messages, opts, max(int(min(h.opts.MaxBodyBytes, math.MaxInt32)), h.info.MaxContext))
}

func (h *handler) detokenize(r incoming) (func(responder) error, error) {
	body := r.body
	tokenizer, err := h.engine.Tokenizer()
	if err != nil {
		return nil, badRequest(err)
	}
	var given []pyjson.Whole
	body.require("tokens")
	body.read("tokens", "a list of token ids", &given)
	ids := body.tokenIDs("tokens", given, max(h.info.Vocabulary, tokenizer.Vocabulary()))
	size := h.speller.textBytes(ids)
	if int64(size) > h.opts.MaxBodyBytes {
		body.invalid("tokens", "spell %d bytes; the limit is %d", size, h.opts.MaxBodyBytes)
	}
	if err := body.err(); err != nil {
		return nil, err
	}
	r.held.release() // the body is done with
	if err := r.held.grow(size); err != nil {
		return nil, err
	}
	return sendJSON(members{{"prompt", joinedText{tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids)}}}), nil
}
