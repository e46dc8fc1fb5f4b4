package parser

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

const (
	harmonyTurn      = tokenizer.HarmonyStart + "assistant"
	harmonyFunctions = "functions."
)

// harmonyFormat is that of gpt-oss. An answer is a list of messages, of which the prompt has begun the first:
//
//	<|start|>assistant<|channel|>analysis<|message|>REASONING<|end|>
//	<|start|>assistant<|channel|>commentary<|message|>PREAMBLE<|end|>
//	<|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>JSON<|call|>
//	<|start|>assistant<|channel|>final<|message|>CONTENT<|return|>
//
// The recipient may stand after the role instead. <|call|> and <|return|> are end tokens.
func harmonyFormat() *Format {
	closers := []string{tokenizer.HarmonyEnd, tokenizer.HarmonyCall, tokenizer.HarmonyReturn}
	return &Format{
		shownBy: func(opening, history string) bool { return strings.Contains(opening+history, harmonyTurn) },
		markers: append(harmonyHeaderMarkers(), closers...),
		sections: &sectionSyntax{
			openers:    []string{tokenizer.HarmonyStart, tokenizer.HarmonyChannel},
			inner:      []string{tokenizer.HarmonyChannel, tokenizer.HarmonyConstrain},
			terminator: tokenizer.HarmonyMessage,
			closers:    closers,
			endings: map[string]section{
				harmonyTurn:                           headerSection,
				"analysis" + tokenizer.HarmonyMessage: reasoningSection,
				"final" + tokenizer.HarmonyMessage:    contentSection,
			},
			joiner:     "\n",
			newHeaders: func(r *sectionReader) headerReader { return &harmonyReader{sections: r} },
			answer:     harmonyAnswer,
		},
		callGrammar: harmonyCall,
		newIDs:      hashedIDsAfter,
	}
}

func harmonyHeaderMarkers() []string {
	return []string{tokenizer.HarmonyStart, tokenizer.HarmonyChannel, tokenizer.HarmonyConstrain, tokenizer.HarmonyMessage}
}

// A harmonyHeader is what a header says. rest is the text that is none of its fields.
type harmonyHeader struct{ channel, recipient, rest string }

var (
	// harmonyFields matches the text after one marker: a role or channel, a recipient and a type.
	harmonyFields = regexp.MustCompile(`^\s*(?:assistant|(analysis|commentary|final))?\s*(?:to=([^\s{]+)|(functions\.[^\s{]+))?\s*`)
	harmonyType   = regexp.MustCompile(`^(?:json|code)\b\s*`)
	isHarmonyWord = regexp.MustCompile(`^[\w.+/-]+\s*$`).MatchString
)

// parseHarmonyHeader takes any word for a channel or a type only if the header has its terminator.
// Without that, the word may be the message.
func parseHarmonyHeader(parts header, terminated bool) (h harmonyHeader) {
	for _, part := range parts {
		fields := harmonyFields.FindSubmatch(part.text)
		rest, recipient := string(part.text[len(fields[0]):]), string(fields[2])+string(fields[3])
		if repeated := recipient == h.recipient && isHarmonyWord(recipient); h.recipient != "" && recipient != "" && !repeated {
			rest = string(part.text)
		}
		h.channel, h.recipient = cmp.Or(h.channel, string(fields[1])), cmp.Or(h.recipient, recipient)
		typed := h.recipient != "" || part.marker == tokenizer.HarmonyConstrain
		switch {
		case terminated && (typed || part.marker == tokenizer.HarmonyChannel) && isHarmonyWord(rest):
		case typed:
			h.rest += rest[len(harmonyType.FindString(rest)):]
		default:
			h.rest += rest
		}
	}
	return h
}

// tool returns the name of the tool that the message calls, if any. Built-in tools have no prefix.
func (h harmonyHeader) tool() string {
	switch h.recipient {
	case "assistant", "user", "all", harmonyFunctions:
		return ""
	}
	return strings.TrimPrefix(h.recipient, harmonyFunctions)
}

// harmonyReader is the headerReader of [harmonyFormat]. A message with a recipient is a call. Otherwise the channel
// analysis is reasoning, and any other is content. Unknown text in a header becomes part of the message, and
// <|message|> may be missing.
type harmonyReader struct {
	sections *sectionReader
	// empty is true while a call is open that has no arguments yet.
	empty bool
}

func (r *harmonyReader) header(parts header, terminator string) {
	r.endCall(true)
	s, h := r.sections, parseHarmonyHeader(parts, terminator != "")
	switch {
	case h.tool() != "" && s.mayCall:
		s.enter(betweenSections)
		if terminator != "" {
			s.write(h.rest)
			h.rest = ""
		}
		s.beginCall(h.tool())
		s.enter(argumentSection)
		r.empty = true
	case h.channel == "analysis":
		s.enter(reasoningSection)
	case h.channel != "" || terminator != "":
		s.enter(contentSection)
	default:
		s.enter(betweenSections)
	}
	if h.tool() != "" && !s.mayCall {
		h.rest = parts.String() + terminator
	}
	s.write(h.rest)
}

func (r *harmonyReader) isLayout(parts header) bool {
	h := parseHarmonyHeader(parts, false)
	for _, word := range []string{"assistant", "analysis", "commentary", "final", "to=", "json"} {
		if h.recipient == "" && strings.HasPrefix(word, h.rest) {
			return true
		}
	}
	return false
}

func (r *harmonyReader) arguments(text string) {
	r.sections.out.arguments(text)
	r.empty = r.empty && isSpace(text)
}

func (r *harmonyReader) endCall(complete bool) {
	if r.empty && complete {
		r.sections.out.arguments("{}")
	}
	r.empty = false
}
