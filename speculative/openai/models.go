package openai

import (
	"strings"

	"github.com/eaglet/eaglet/speculative/internal/serving"
)

const modelPrefix = "/v1/models/"

func (h *handler) card() members {
	return members{{"id", h.Model}, {"object", "model"}, {"created", h.created}, {"owned_by", "eaglet"}, {"max_model_len", h.Info.MaxContext}}
}

func (h *handler) listModels(*serving.Request) (serving.Reply, error) {
	return serving.JSON(members{{"object", "list"}, {"data", serving.List(1, func(int) any { return h.card() })}}), nil
}

func (h *handler) showModel(r *serving.Request) (serving.Reply, error) {
	return serving.JSON(h.card()), h.CheckModel(strings.TrimPrefix(r.URL.Path, modelPrefix))
}
