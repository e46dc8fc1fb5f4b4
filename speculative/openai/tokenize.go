package openai

import (
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

func (h *handler) tokenize(r *serving.Request) (serving.Reply, error) {
	withNames, encode := r.Body.Flag("return_token_strs"), h.encodePrompt
	if r.Body.Has("messages") {
		encode = encodeMessages
	}
	ids, err := encode(r)
	if err != nil {
		return nil, err
	}
	var names any
	if withNames && len(ids) > 0 {
		names = serving.List(len(ids), func(i int) any { return h.speller.name(ids[i]) })
	}
	tokens := serving.List(len(ids), func(i int) any { return ids[i] })
	r.Held.Release() // the body is done with
	return serving.JSON(members{{"count", len(ids)}, {"max_model_len", h.Info.MaxContext}, {"tokens", tokens}, {"token_strs", names}}), r.Held.Grow(serving.BytesOf(ids))
}

func (h *handler) encodePrompt(r *serving.Request) ([]int, error) {
	body := r.Body
	body.Require("prompt")
	text, addSpecial := body.Text("prompt"), true
	body.Read("add_special_tokens", "true or false", &addSpecial)
	if err := body.Err(); err != nil {
		return nil, err
	}
	tokenizer, err := h.Engine.Tokenizer()
	if err != nil {
		return nil, serving.BadRequest(err)
	}
	ids, err := tokenizer.EncodeContext(r.Context(), text, chat.EncodeOptions{Bare: !addSpecial})
	return ids, r.EncodingError(err, "prompt")
}

func encodeMessages(r *serving.Request) ([]int, error) {
	body := r.Body
	if body.Has("prompt") {
		body.Invalid("prompt", "cannot be given with messages")
	}
	c := readConversation(body, readTools(body))
	_, c.template.ResponseFormat = readResponseFormat(body)
	return r.Encode(c.messages, c.template, "messages")
}

func (h *handler) detokenize(r *serving.Request) (serving.Reply, error) {
	body := r.Body
	tokenizer, err := h.Engine.Tokenizer()
	if err != nil {
		return nil, serving.BadRequest(err)
	}
	var given []pyjson.Whole
	body.Only(map[string]string{"skip_special_tokens": "false"})
	body.Require("tokens")
	body.Read("tokens", "a list of token ids", &given)
	ids := body.TokenIDs("tokens", given, max(h.Info.Vocabulary, tokenizer.Vocabulary()))
	size := h.speller.textBytes(ids)
	if int64(size) > h.MaxTextBytes {
		body.Invalid("tokens", "spell %d bytes; the limit is %d", size, h.MaxTextBytes)
	}
	if err := body.Err(); err != nil {
		return nil, err
	}
	r.Held.Release() // the body is done with
	if err := r.Held.Grow(size); err != nil {
		return nil, err
	}
	return serving.JSON(members{{"prompt", serving.JoinedText{tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids)}}}), nil
}
