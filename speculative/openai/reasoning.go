package openai

import (
	"cmp"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// readReasoning reads each maker's way to steer reasoning: OpenAI's reasoning_effort, Moonshot's
// thinking, Qwen's enable_thinking, vLLM's include_reasoning, and OpenRouter's reasoning.
// It reports whether the answer is to show its reasoning.
func readReasoning(body serving.Object, opts *chat.TemplateOptions) (shown bool) {
	thinking, reasoning := body.Child("thinking"), body.Child("reasoning")
	defer thinking.Finish()
	defer reasoning.Finish()
	thinking.Only(map[string]string{"budget_tokens": ""})
	reasoning.Only(map[string]string{"max_tokens": ""})
	reasoning.Ignore("summary") // the reasoning comes whole
	opts.ReasoningEffort = cmp.Or(serving.ReadEffort(thinking, "effort"), serving.ReadEffort(body, "reasoning_effort"), serving.ReadEffort(reasoning, "effort"))

	if thinking.Has("type") {
		kind := thinking.Text("type")
		if kind != "enabled" && kind != "disabled" {
			thinking.Invalid("type", `must be "enabled" or "disabled"`)
		}
		opts.Thinking = new(kind == "enabled")
	}
	readSwitch(body, "enable_thinking", opts)
	readSwitch(reasoning, "enabled", opts)
	if opts.KeepReasoning = thinking.Has("keep"); opts.KeepReasoning && thinking.Text("keep") != "all" {
		thinking.Invalid("keep", `must be "all" or null`)
	}

	shown = true
	body.Read("include_reasoning", "true or false", &shown)
	return !reasoning.Flag("exclude") && shown
}

func readSwitch(o serving.Object, name string, opts *chat.TemplateOptions) {
	var on bool
	if !o.Read(name, "true or false", &on) {
		return
	}
	if opts.Thinking != nil && *opts.Thinking != on {
		o.Invalid(name, "is %t, but another field sets thinking to %t", on, !on)
	}
	opts.Thinking = &on
}
