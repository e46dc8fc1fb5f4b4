package anthropic

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// A request has the fields that the two endpoints share.
type request struct {
	messages []chat.Message
	opts     chat.TemplateOptions
	// format is the object that has the answer's schema, if formatField names one.
	format      serving.Object
	formatField string
	// omitThinking moves reasoning from a block's text to its signature.
	omitThinking bool
}

func (h *handler) messages(r *serving.Request) (serving.Reply, error) {
	body := r.Body
	metadata := body.Child("metadata")
	job := r.NewJob(metadata.AnyText("user_id"), serving.Fields{Prompt: "messages"})
	body.Require("max_tokens")
	body.Integer("max_tokens", 0, math.MaxInt, &job.MaxTokens)
	body.Read("stop_sequences", "a list of strings", &job.Stop)
	stream, q := body.Flag("stream"), readRequest(body)
	job.Fields.ToolSchema = serving.SchemaField(q.opts.Tools, "input_schema")
	if q.formatField != "" {
		if q.format.Require("type"); q.opts.ResponseFormat.Schema == nil {
			q.format.Require("schema")
		}
		q.format.Only(map[string]string{"type": `"json_schema"`})
		job.Grammar, job.Fields.Grammar = q.format.SchemaGrammar("schema", q.opts.ResponseFormat.Schema), q.formatField
		q.format.Finish()
	}

	w := &messageWriter{id: "msg_" + rand.Text(), model: h.Model, maxTokens: job.MaxTokens, omitThinking: q.omitThinking, held: r.Held}
	w.blocks.Writer = w
	job.MaxTokens = max(job.MaxTokens, 1) // 0 asks only to fill the cache
	var err error
	if w.promptTokens, err = job.Chat(q.messages, q.opts); err != nil {
		return nil, h.withLength(r.Context(), q, err)
	}
	job.Choices[0].Discard = w.maxTokens == 0
	if stream {
		return job.Stream(w), nil
	}
	return job.Collect(w.add, w.finished), nil
}

// withLength puts the prompt's length and the limit in the error for a long prompt. Agents read these
// numbers to know how much to drop. A prompt of more than twice the context is not counted.
func (h *handler) withLength(ctx context.Context, q request, err error) error {
	refusal, known := errors.AsType[*serving.Error](err)
	if !known || refusal.Code != serving.TooLong {
		return err
	}
	most := h.Info.MaxContext - 1
	if ids, _ := h.Engine.EncodeChat(ctx, q.messages, q.opts, 2*min(most, math.MaxInt/2)); len(ids) > most {
		refusal.Message = fmt.Sprintf("%d tokens > %d maximum", len(ids), most)
	}
	return refusal
}

// countTokens takes the same body as /v1/messages, even if its prompt does not fit the context.
func countTokens(r *serving.Request) (serving.Reply, error) {
	q := readRequest(r.Body)
	r.Body.Ignore("max_tokens", "metadata", "stop_sequences", "stream")
	ids, err := r.Encode(q.messages, q.opts, "messages")
	return serving.JSON(members{{"input_tokens", len(ids)}, {"context_management", nil}}), err
}

func readRequest(body serving.Object) request {
	messages, laterEffort := readConversation(body)
	q := request{messages: messages}
	if last := len(q.messages) - 1; last >= 0 && q.messages[last].Role == "assistant" {
		q.opts.ContinueFinalMessage = true
	}
	q.opts.Tools, q.opts.Variables = readTools(body), serving.ReadVariables(body)
	q.opts.ToolChoice = readToolChoice(body, q.opts.Tools)

	config := body.Child("output_config")
	q.opts.ReasoningEffort = cmp.Or(laterEffort, serving.ReadEffort(config, "effort"))
	config.Only(map[string]string{"task_budget": ""})
	if config.Has("format") {
		q.format, q.formatField = config.Child("format"), "output_config.format"
		if body.Has("output_format") {
			body.Invalid("output_format", "cannot be given with output_config.format")
		}
	} else if body.Has("output_format") { // its name while it was in beta
		q.format, q.formatField = body.Child("output_format"), "output_format"
	}
	if q.formatField != "" {
		q.opts.ResponseFormat = &chat.ResponseFormat{Schema: q.format.Schema("schema")}
	}
	config.Finish()
	q.readThinking(body)
	q.readContextManagement(body)

	body.Ignore("cache_control", "service_tier", "speed", "inference_geo", "diagnostics", "fallbacks", "fallback_credit_token")
	body.Only(map[string]string{"mcp_servers": "[]", "container": "", "compaction": "", "thread": "", "resumption": ""})
	return q
}

// readThinking sets an effort, and not the template's switch. Agents ask every model to think, and
// setting the switch would be an error for a template that has none.
func (q *request) readThinking(body serving.Object) {
	if !body.Has("thinking") {
		return
	}
	thinking := body.Child("thinking")
	defer thinking.Finish()
	thinking.Require("type")
	switch kind := thinking.Text("type"); kind {
	case "adaptive":
		q.opts.ReasoningEffort = cmp.Or(q.opts.ReasoningEffort, "high")
	case "enabled":
		budget := math.MaxInt
		thinking.Integer("budget_tokens", 1, math.MaxInt, &budget)
		q.opts.ReasoningEffort = cmp.Or(q.opts.ReasoningEffort, effortOf(budget))
	case "disabled", "between_tools": // the second is how some of Anthropic's models are told not to think
		q.opts.ReasoningEffort = "none"
	default:
		thinking.Invalid("type", "is %q; it must be enabled, adaptive, disabled or between_tools", kind)
	}
	thinking.Ignore("block_binding") // since signatures are not checked
	q.omitThinking = thinking.Text("display") == "omitted"
}

// effortOf converts a budget to an effort. The budget is only a guide, and is not enforced.
func effortOf(budget int) string {
	switch {
	case budget < 2048:
		return "low"
	case budget < 8192:
		return "medium"
	}
	return "high"
}

func (q *request) readContextManagement(body serving.Object) {
	management := body.Child("context_management")
	defer management.Finish()
	seen := false
	for edit := range management.Children("edits", "a list of edits") {
		if kind := edit.Text("type"); kind != "clear_thinking_20251015" {
			edit.Unsupported("type", "is %q; only clear_thinking_20251015 is supported", kind)
		} else if seen {
			edit.Invalid("type", "repeats an earlier edit")
		}
		seen, q.opts.KeepReasoning = true, true
		keepThinking(q.messages, readKeptTurns(edit))
	}
}

func readKeptTurns(edit serving.Object) int {
	if !edit.Has("keep") {
		return 1
	}
	if !edit.IsObject("keep") {
		edit.Only(map[string]string{"keep": `"all"`})
		return math.MaxInt
	}
	keep, turns := edit.Child("keep"), math.MaxInt
	defer keep.Finish()
	switch kind := keep.Text("type"); kind {
	case "all":
	case "thinking_turns":
		keep.Require("value")
		keep.Integer("value", 1, math.MaxInt, &turns)
	default:
		keep.Invalid("type", "is %q; it must be all or thinking_turns", kind)
	}
	return turns
}

// keepThinking clears all reasoning but that of the last turns that have any. A turn lasts through
// its calls and their results, up to an answer without calls.
func keepThinking(messages []chat.Message, turns int) {
	counted := false
	for i := len(messages) - 1; i >= 0; i-- {
		m := &messages[i]
		if m.Role == "assistant" && len(m.ToolCalls) == 0 {
			counted = false
		}
		if m.Reasoning != "" && !counted {
			counted, turns = true, turns-1
		}
		if turns < 0 {
			m.Reasoning = ""
		}
	}
}
