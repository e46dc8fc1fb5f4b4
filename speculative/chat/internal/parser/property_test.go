package parser_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

// callStart matches the start of a call, with short markers.
var callStart = map[string]*regexp.Regexp{
	// An opening marker, and an object up to its first key.
	"hermes": regexp.MustCompile(`«\s*\{[\s,]*"`),
	// The tag of a function.
	"qwen3_5": regexp.MustCompile(`<function=`),
	// An opening marker, a tool's name or a numbered id, and what may follow an id; or any id and an object.
	"kimi": regexp.MustCompile(`[⟦⌈][.:\s]*(functions\.)?(f[.:\s]*\d*|f\s*:\s*\w+|[\pL\d_.:\s]+:\s*\d+)\s*[¦{⌉]|⌈[\pL\d_.:\s]*¦\s*\{`),
}

var replyFragments = []string{
	"⟨", "⟩", "«", "»", "⟦", "⟧", "⌈", "¦", "⌉", "⟦⌈", "⌉⟧", "}⌉", "}»", "«{",
	" ", " ", "\n", "\n\n", "\t", "word", "é", "思", "😀", "f", "functions.f:0", `"name"`, "7",
	"{", "}", "[", "]", `"`, `\`, ":", ",", ".", "`", "<", "</", "<|tool_call", "</think",
}

// A replyBuilder writes a random reply in short markers, and the answer that it stands for.
type replyBuilder struct {
	*rand.Rand
	family          string
	tools, thinking bool
	truncated       bool
	inReasoning     bool
	want            parseCase
}

func (b *replyBuilder) chance(n int) bool { return b.IntN(n) == 0 }

func (b *replyBuilder) fragments() (text string) {
	for range b.IntN(7) {
		text += replyFragments[b.IntN(len(replyFragments))]
	}
	return text
}

// prose returns text that is unambiguous, and has none of the characters of banned.
func (b *replyBuilder) prose(banned string) string {
	for {
		if text := b.fragments(); !strings.ContainsAny(text, banned) && (!b.tools || !callStart[b.family].MatchString(text)) {
			return text
		}
	}
}

// words is prose that begins and ends with more than white space.
func (b *replyBuilder) words(banned string) string {
	for {
		if text := strings.TrimSpace(b.prose(banned)); text != "" {
			return text
		}
	}
}

func (b *replyBuilder) space() string { return []string{"", "", "\n", " \n"}[b.IntN(4)] }

// hermes returns text for that family and for Qwen3.5, which has its layout, and nothing for Kimi.
func (b *replyBuilder) hermes(text string) string {
	if b.family != "kimi" {
		return text
	}
	return ""
}

// value returns JSON whose strings hold anything, whole calls included.
func (b *replyBuilder) value(depth int) string {
	switch n := b.IntN(6); {
	case n == 0 && depth > 0:
		return b.object(depth - 1)
	case n == 1 && depth > 0:
		return "[" + b.value(depth-1) + "," + b.space() + b.value(depth-1) + "]"
	case n == 2 && depth > 0:
		written, _ := b.run(0)
		return quote(written)
	case n == 3:
		return "-1.5"
	}
	return quote(b.fragments())
}

func quote(text string) string {
	data, _ := json.Marshal(text) // a string has no error
	return strings.ReplaceAll(string(data), `\u003c`, "<")
}

func (b *replyBuilder) object(depth int) string {
	var members []string
	for range b.IntN(3) {
		members = append(members, quote(b.fragments())+b.space()+": "+b.value(depth)+b.space())
	}
	return "{" + strings.Join(members, ", ") + "}"
}

// parameters returns arguments as Qwen3.5 writes them, and as JSON. The tools have no schema, so a string is
// whatever is not JSON.
func (b *replyBuilder) parameters() (written, arguments string) {
	var members []string
	for i := range b.IntN(3) {
		text := b.object(0)
		value := text
		if b.chance(2) {
			text = b.fragments() + []string{"word", "word</parameter>", "<parameter=a>", "\n</function>\n»"}[b.IntN(4)] + b.fragments()
			value = quote(text)
		}
		if b.inReasoning && strings.Contains(text, "⟩") {
			continue
		}
		written += fmt.Sprintf("<parameter=p%d>\n%s\n</parameter>%s", i, text, b.space())
		members = append(members, fmt.Sprintf(`"p%d": %s`, i, strings.ReplaceAll(value, `\u003e`, ">")))
	}
	return written, "{" + strings.Join(members, ", ") + "}"
}

// call returns a call as it is written, and as a parseCase has it.
func (b *replyBuilder) call(depth int) (written, call string) {
	name, arguments := []string{"f", "g", "undeclared"}[b.IntN(3)], b.object(depth)
	switch {
	case b.family == "qwen3_5":
		written, arguments = b.parameters()
		written = fmt.Sprintf("«%s<function=%s>%s%s</function>%s»", b.space(), name, b.space(), written, b.space())
	case b.family == "kimi":
		written = fmt.Sprintf("⌈%sfunctions.%s:%d%s¦%s%s⌉", b.space(), name, b.IntN(3), b.space(), b.space(), arguments+b.space())
	case b.chance(4):
		written = fmt.Sprintf(`«%s{"arguments": %s, "name": %q}%s»`, b.space(), arguments, name, b.space())
	default:
		written = fmt.Sprintf(`«%s{"name": %q, "arguments": %s}%s»`, b.space(), name, arguments, b.space())
	}
	return written, name + " " + arguments
}

// run returns calls with only layout between them.
func (b *replyBuilder) run(depth int) (written string, calls []string) {
	for i := range 1 + b.IntN(2) {
		text, call := b.call(depth)
		if i > 0 {
			written += b.space()
		}
		written, calls = written+text, append(calls, call)
	}
	if b.family == "kimi" {
		written = "⟦" + b.space() + written + b.space() + "⟧"
	}
	return written, calls
}

// addReasoning writes prose and drafts. It ends in a draft only if that may be.
func (b *replyBuilder) addReasoning(mayEndInDraft bool) {
	b.inReasoning = true
	text := b.prose("⟩")
	for n := b.IntN(3); n > 0; n-- {
		draft, _ := b.run(1)
		if !b.tools { // nothing is a call, so nothing is a call's string
			draft = strings.ReplaceAll(draft, "⟩", "")
		}
		if text += draft; !mayEndInDraft || b.chance(2) {
			text += b.space() + b.words("⟩") + b.space()
		}
	}
	b.want.reasoning = strings.Trim(text, b.hermes("\n"))
	if b.family == "hermes" { // the others' prompts have opened it
		b.want.stream += "⟨\n"
	}
	b.want.stream += b.want.reasoning + b.hermes("\n")
}

func (b *replyBuilder) addContent(text string) {
	b.want.stream, b.want.content = b.want.stream+text, b.want.content+text
}

// addCalls writes a run, and perhaps content after it.
func (b *replyBuilder) addCalls(banned string) {
	written, calls := b.run(2)
	if !b.tools {
		b.addContent(written + b.prose(""))
		return
	}
	b.want.stream, b.want.calls = b.want.stream+written+b.space(), append(b.want.calls, calls...)
	if b.chance(2) {
		b.addContent(b.words(banned))
	}
}

func (b *replyBuilder) build() {
	text := b.prose("")
	switch {
	case !b.thinking:
	case b.family == "hermes" && b.chance(4):
		for strings.IndexAny(strings.TrimSpace(text), "⟨⟩") == 0 {
			text = b.prose("")
		}
	case b.chance(3): // the reasoning is never closed
		if b.addReasoning(!b.tools); b.tools && !b.truncated {
			b.addCalls("⟩")
		}
		return
	default:
		b.addReasoning(true)
		b.inReasoning = false
		b.want.stream += "⟩" + b.hermes("\n\n")
		text = strings.TrimLeft(text, b.hermes("\n"))
	}
	runs := b.IntN(3)
	if runs > 0 && b.tools {
		text = strings.TrimRight(text, b.hermes(" \t\n"))
	}
	b.addContent(text)
	for range runs {
		b.addCalls("")
	}
}

// A reply is ambiguous if another would be written with the same tokens, or is a damaged form of one
// that would. These are all that replyBuilder avoids:
//
//  1. Reasoning, or text after the calls of unclosed reasoning, that has </think> outside a call's strings.
//     Qwen3.5's have no quotes, so there it may not be in a call either.
//  2. Content that starts the reply with <think> or </think>, where the prompt leaves thinking open.
//  3. With tools, prose that matches callStart; in reasoning, whole calls are
//     added as drafts instead.
//  4. In reasoning that the model never closes, a draft with only white space between it and the real
//     calls, or with no real calls after it, unless prose follows and the reply is cut off.
//  5. White space where the format has its layout: after a call, and for Hermes before one, and line
//     breaks around its reasoning and at the start of the content after that.
func TestRandomRepliesComeBackAsTheyWereBuilt(t *testing.T) {
	for family := range callStart {
		for i, opts := range []chat.TemplateOptions{chattest.WithTools, {Tools: chattest.WithTools.Tools, Thinking: new(false)}, {}, {Thinking: new(false)}} {
			formats := loadFormats(t, family, opts)
			for seed := range []int{300, 50, 50, 20}[i] {
				b := replyBuilder{
					Rand: rand.New(rand.NewPCG(uint64(seed), uint64(i))), family: family,
					tools: opts.Tools != nil, thinking: opts.Thinking == nil, truncated: seed%3 == 0,
				}
				b.want.name = fmt.Sprintf("%s, options %d, seed %d", family, i, seed)
				b.build()
				for _, f := range formats {
					f.truncated = b.truncated
					// Every split is costly, so most replies get only bytes, the whole and random pieces.
					if seed%10 == 0 && len(b.want.stream) < 150 {
						b.want.check(t, f.parseEverySplit(t, b.want.stream))
					}
					for _, n := range []int{1, 2, 7, 1 << 30} {
						b.want.check(t, f.parseCut(t, b.want.stream, func(int) bool { return b.chance(n) }))
					}
					require.False(t, t.Failed())
				}
			}
		}
	}
}
