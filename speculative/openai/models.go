package openai

import (
	"net/http"
	"strings"
)

const modelPrefix = "/v1/models/"

type modelCard struct {
	ID         string `json:"id"`
	Object     string `json:"object"`
	Created    int64  `json:"created"`
	OwnedBy    string `json:"owned_by"`
	MaxContext int    `json:"max_model_len"`
}

func (h *handler) card() modelCard {
	return modelCard{ID: h.opts.Model, Object: "model", Created: h.created, OwnedBy: "eaglet", MaxContext: h.info.MaxContext}
}

func (h *handler) listModels(out responder, _ *http.Request) error {
	out.json(http.StatusOK, map[string]any{"object": "list", "data": []modelCard{h.card()}})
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
