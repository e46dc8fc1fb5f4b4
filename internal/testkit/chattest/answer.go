package chattest

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative/chat"
)

type Answer struct {
	Reasoning, Content string
	Calls              []chat.ToolCall
}

// CallTexts returns each call as its name, a space and its arguments.
func (a Answer) CallTexts() (calls []string) {
	for _, call := range a.Calls {
		calls = append(calls, call.Name+" "+call.Arguments)
	}
	return calls
}

func (a Answer) Text() string {
	text := a.Reasoning + a.Content
	for _, call := range a.Calls {
		text += call.Name + call.Arguments
	}
	return text
}

// Parse is [Join] with the request's own parser, for an answer that the model ended.
func (r Request) Parse(t testing.TB, ids []int) Answer {
	parser := r.Template.NewParser(r.Prompt, r.Messages, r.Options)
	return Join(t, ids, parser.Next, parser.Flush)
}

// Join joins what a parser makes of ids, and checks the contract of every delta.
func Join(t testing.TB, ids []int, next func(id int) chat.Output, flush func() chat.Output) (a Answer) {
	add := func(out chat.Output) {
		a.Reasoning, a.Content = a.Reasoning+out.Reasoning, a.Content+out.Content
		sound := utf8.ValidString(out.Reasoning) && utf8.ValidString(out.Content)
		for _, delta := range out.ToolCalls {
			if delta.Index == len(a.Calls) {
				sound = sound && delta.ID != "" && delta.Name != "" && utf8.ValidString(delta.Name)
				a.Calls = append(a.Calls, chat.ToolCall{ID: delta.ID, Name: delta.Name})
			} else {
				sound = sound && delta.ID == "" && delta.Name == "" && delta.Arguments != ""
			}
			sound = sound && delta.Index == len(a.Calls)-1 && utf8.ValidString(delta.Arguments)
			a.Calls[len(a.Calls)-1].Arguments += delta.Arguments
		}
		if !sound {
			t.Fatalf("unsound output %#v", out)
		}
	}
	for _, id := range ids {
		add(next(id))
	}
	add(flush())
	return a
}

// Expand gives the markers that the tests write short.
var Expand = strings.NewReplacer(
	"⟨", "<think>", "⟩", "</think>", "«", "<tool_call>", "»", "</tool_call>",
	"⟦", "<|tool_calls_section_begin|>", "⟧", "<|tool_calls_section_end|>",
	"⌈", "<|tool_call_begin|>", "¦", "<|tool_call_argument_begin|>", "⌉", "<|tool_call_end|>",
).Replace
