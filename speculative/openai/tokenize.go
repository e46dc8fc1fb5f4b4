package openai

import (
	"net/http"

	"github.com/eaglet/eaglet/speculative/chat"
)

type tokenized struct {
	Count      int      `json:"count"`
	MaxContext int      `json:"max_model_len"`
	Tokens     []int    `json:"tokens"`
	Names      []string `json:"token_strs"`
}

func (h *handler) tokenize(out responder, r *http.Request) error {
	body, err := h.readBody(out, r)
	if err != nil {
		return err
	}
	withNames, encode := body.flag("return_token_strs"), h.encodePrompt
	if body.has("messages") {
		encode = h.encodeMessages
	}
	ids, err := encode(body)
	if err != nil {
		return err
	}
	response := tokenized{Count: len(ids), MaxContext: h.info.MaxContext, Tokens: append([]int{}, ids...)}
	for i := 0; withNames && i < len(ids); i++ {
		response.Names = append(response.Names, h.speller.name(ids[i]))
	}
	out.json(http.StatusOK, response)
	return nil
}

func (h *handler) encodePrompt(body object) (ids []int, err error) {
	body.require("prompt")
	text, addSpecial := body.text("prompt"), true
	body.read("add_special_tokens", "true or false", &addSpecial)
	if err := body.err(); err != nil {
		return nil, err
	}
	tokenizer, err := h.engine.Tokenizer()
	if err == nil && addSpecial {
		ids, err = tokenizer.Encode(text)
	} else if err == nil {
		ids, err = tokenizer.EncodeBare(text)
	}
	if err != nil {
		return nil, badRequest(err)
	}
	return ids, nil
}

func (h *handler) encodeMessages(body object) (ids []int, err error) {
	if body.has("prompt") {
		body.invalid("prompt", "cannot be given with messages")
	}
	messages, opts := readConversation(body)
	if err := body.err(); err != nil {
		return nil, err
	}
	template, err := h.engine.Template()
	if err == nil {
		ids, err = template.Encode(messages, opts)
	}
	if err != nil {
		return nil, badRequest(err)
	}
	return ids, nil
}

func (h *handler) detokenize(out responder, r *http.Request) error {
	body, err := h.readBody(out, r)
	if err != nil {
		return err
	}
	tokenizer, err := h.engine.Tokenizer()
	if err != nil {
		return badRequest(err)
	}
	var given []whole
	body.require("tokens")
	body.read("tokens", "a list of token ids", &given)
	ids, size := body.tokenIDs("tokens", given, max(h.info.Vocabulary, tokenizer.Vocabulary())), int64(0)
	for _, id := range ids {
		size += int64(len(tokenizer.TokenBytes(id)))
	}
	if size > h.opts.MaxBodyBytes { // a token's text may be many times as long as its id
		body.invalid("tokens", "spell %d bytes; the limit is %d", size, h.opts.MaxBodyBytes)
	}
	if err := body.err(); err != nil {
		return err
	}
	out.json(http.StatusOK, map[string]string{"prompt": tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids)})
	return nil
}
