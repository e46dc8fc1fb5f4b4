package openai

import (
	"net/http"
	"strings"
)

const modelPrefix = "/v1/models/"

func (h *handler) card() members {
	return members{{"id", h.opts.Model}, {"object", "model"}, {"created", h.created}, {"owned_by", "eaglet"}, {"max_model_len", h.info.MaxContext}}
}

func (h *handler) listModels(out responder, _ *http.Request) error {
	out.json(http.StatusOK, members{{"object", "list"}, {"data", list{1, func(int) any { return h.card() }}}})
	return nil
}

func (h *handler) showModel(out responder, r *http.Request) error {
	if err := h.checkModel(strings.TrimPrefix(r.URL.Path, modelPrefix)); err != nil {
		return err
	}
	out.json(http.StatusOK, h.card())
	return nil
}

func (h *handler) checkModel(name string) error {
	if name == h.opts.Model {
		return nil
	}
	err := errorf(http.StatusNotFound, "model_not_found", "there is no model %q; this server has %q", name, h.opts.Model)
	err.param = "model"
	return err
}
