package openai

import (
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/serving"
)

const maxTopLogprobs = 20

// settings are what chats and completions have in common.
type settings struct {
	*serving.Job
	stream, streamUsage bool
}

func (h *handler) readSettings(r *serving.Request, promptField string) settings {
	body := r.Body
	s := settings{Job: r.NewJob(body.AnyText("user"), serving.Fields{Prompt: promptField}), stream: body.Flag("stream")}
	s.Stop = readStop(body)
	s.Grammar, s.Template.ResponseFormat, s.Fields.Grammar = readGrammar(body)
	body.Integer("n", 1, h.MaxChoices, &s.N)

	options := body.Child("stream_options")
	s.streamUsage = options.Flag("include_usage")
	options.Ignore("include_obfuscation")
	options.Only(map[string]string{"continuous_usage_stats": "false"})
	options.Finish()

	body.Ignore("metadata", "store", "service_tier", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "request_id")
	return s
}

// readStop drops empty strings, which clients send to mean none. Nil leaves the model's default.
func readStop(body serving.Object) []string {
	if !body.Has("stop") {
		return nil
	}
	stops := make([]string, 1)
	if !body.Try("stop", &stops[0]) {
		body.Read("stop", "a string or a list of strings", &stops)
	}
	return slices.DeleteFunc(stops, func(stop string) bool { return stop == "" })
}
