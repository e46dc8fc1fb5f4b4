package openai

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// A responsesRequest is what the answer to /v1/responses needs of its request.
type responsesRequest struct {
	*serving.Job
	held  *serving.Reservation
	tools *toolset
	// summarize repeats reasoning as its summary, and store lets later requests refer to items.
	summarize, store bool
	// echo has the fields that a response repeats.
	echo members
}

func (h *handler) responses(r *serving.Request) (serving.Reply, error) {
	body := r.Body
	q := &responsesRequest{held: r.Held, tools: new(toolset), store: true}
	q.repeat(body, "user", "safety_identifier", "prompt_cache_key", "max_output_tokens", "max_tool_calls")
	q.Job = r.NewJob(body.AnyText("user"), serving.Fields{Prompt: "input", ToolSchema: q.tools.schemaField})
	stream, instructions := body.Flag("stream"), body.Text("instructions")
	refuseStorage(body)
	q.readOutputOptions(body)
	q.readText(body)

	q.tools.read(body, "")
	messages := (&inputReader{responsesRequest: q}).read(body, instructions)
	opts := q.readReasoning(body)
	q.readToolUse(body, &opts)
	opts.ResponseFormat = q.Template.ResponseFormat
	q.echo = append(q.echo, members{
		{"model", h.Model}, {"instructions", serving.OrNull(instructions)}, {"temperature", q.Sampling.Temperature}, {"top_p", cmp.Or(q.Sampling.TopP, 1)},
		{"presence_penalty", q.Sampling.PresencePenalty}, {"frequency_penalty", q.Sampling.FrequencyPenalty},
		{"top_logprobs", q.TopLogprobs}, {"store", q.store}, {"background", false}, {"previous_response_id", nil},
		{"truncation", "disabled"}, {"service_tier", "default"}, {"access_programs", nil},
	}...)
	if _, err := q.Chat(messages, opts); err != nil {
		return nil, err
	}
	if err := r.Held.Grow(q.tools.bytes()); err != nil {
		return nil, err
	}
	w := h.newResponseWriter(q)
	if stream {
		return q.Stream(w), nil
	}
	return q.Collect(w.add, w.finished), nil
}

// repeat has the response echo these fields as they were given, or as null.
func (q *responsesRequest) repeat(body serving.Object, names ...string) {
	for _, name := range names {
		q.echo = append(q.echo, member{name, body.Raw(name)})
	}
}

// rawOr returns a field as it was written, or the fallback's JSON if it is absent.
func rawOr(o serving.Object, name, fallback string) json.RawMessage {
	if o.Has(name) {
		return o.Raw(name)
	}
	return json.RawMessage(fallback)
}

func refuseStorage(body serving.Object) {
	for _, name := range []string{"previous_response_id", "conversation", "prompt"} {
		if body.Has(name) {
			body.Unsupported(name, "needs storage, which this server lacks; send the whole conversation as input")
		}
	}
	if body.Flag("background") {
		body.Unsupported("background", "needs storage, which this server lacks; stream the response instead")
	}
}

func (q *responsesRequest) readOutputOptions(body serving.Object) {
	body.Integer("max_output_tokens", 1, math.MaxInt, &q.MaxTokens)
	body.Integer("top_logprobs", 0, maxTopLogprobs, &q.TopLogprobs)
	body.Read("store", "true or false", &q.store)
	var include []string // Only logprobs matter here. Other values ask for what is always sent, or for hosted tools' results.
	body.Read("include", "a list of strings", &include)
	q.Logprobs, q.Stop = q.TopLogprobs > 0 || slices.Contains(include, "message.output_text.logprobs"), readStop(body)
	q.echo = append(q.echo, member{"metadata", rawOr(body, "metadata", "{}")})
	body.Ignore("metadata", "client_metadata", "service_tier", "stream_options", "max_tool_calls", "access_programs", "background_options", "image",
		"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")
	body.Only(map[string]string{
		"truncation":         `"disabled" or "auto"`, // a prompt that is too long is refused either way
		"context_management": "[]", "moderation": "",
	})
}

func (q *responsesRequest) readText(body serving.Object) {
	text := body.Child("text")
	defer text.Finish()
	text.Only(map[string]string{"verbosity": `"medium"`})
	q.echo = append(q.echo, member{"text", members{{"format", rawOr(text, "format", `{"type":"text"}`)}, {"verbosity", "medium"}}})
	if !text.Has("format") {
		return
	}
	format := text.Child("format")
	defer format.Finish()
	format.Require("type")
	if q.Grammar, q.Template.ResponseFormat = readFormat(format, format.Text("type"), format); q.Grammar != nil {
		q.Fields.Grammar = "text.format"
	}
}

func (q *responsesRequest) readReasoning(body serving.Object) chat.TemplateOptions {
	reasoning := body.Child("reasoning")
	defer reasoning.Finish()
	opts := chat.TemplateOptions{ReasoningEffort: serving.ReadEffort(reasoning, "effort"), Variables: serving.ReadVariables(body)}
	switch context := reasoning.Text("context"); context {
	case "", "auto", "current_turn":
	case "all_turns":
		opts.KeepReasoning = true
	default:
		reasoning.Invalid("context", "is %q; it must be auto, current_turn or all_turns", context)
	}
	reasoning.Only(map[string]string{"mode": `"standard"`})
	var summary any
	if asked := reasoning.Text("summary") + reasoning.Text("generate_summary"); asked != "" && asked != "none" {
		q.summarize, summary = true, "detailed"
	}
	q.echo = append(q.echo, member{"reasoning", members{{"effort", serving.OrNull(opts.ReasoningEffort)}, {"summary", summary}}})
	return opts
}
