package parser

import (
	"regexp"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// K3Syntax is how Kimi K3 writes its answers.
func K3Syntax() Syntax { return Syntax{Reasons: true, Calls: kimiK3Format()} }

// kimiK3Format is a tree of tags. Here [t] stands for <|open|>t<|sep|> and [/t] for <|close|>t<|sep|>,
// and there is no white space between them. The prompt has written the first.
//
//	[think]REASONING[/think][response]CONTENT[/response]
//	[tools][call tool="NAME" index="1"][argument key="KEY" type="string"]VALUE[/argument][/call][/tools]
//	[/message]
//
// A string is written raw, and any other value as JSON. [json type="object"]JSON[/json] may take the
// place of all of a call's arguments.
func kimiK3Format() *Format {
	return &Format{
		shownBy: func(opening, history string) bool {
			return strings.Contains(opening+history, tokenizer.K3Open+`message role="assistant"`)
		},
		markers: k3Markers(),
		sections: &sectionSyntax{
			openers:    []string{tokenizer.K3Open, tokenizer.K3Close},
			terminator: tokenizer.K3Separator,
			endings: map[string]section{
				tokenizer.K3Open + "think" + tokenizer.K3Separator:    reasoningSection,
				tokenizer.K3Open + "response" + tokenizer.K3Separator: contentSection,
			},
			newHeaders: func(r *sectionReader) headerReader { return &k3Reader{sections: r} },
			answer:     k3Answer,
		},
		callGrammar: k3Calls,
		newIDs:      hashedIDsAfter,
	}
}

func k3Markers() []string {
	return []string{tokenizer.K3Open, tokenizer.K3Close, tokenizer.K3Separator}
}

// EscapeK3 returns text as it stands in the value of an attribute.
var EscapeK3 = strings.NewReplacer("&", "&amp;", `"`, "&quot;").Replace

var (
	unescapeK3  = strings.NewReplacer("&amp;", "&", "&quot;", `"`).Replace
	k3TagName   = regexp.MustCompile(`^\s*(\w+)\s*`)
	k3Attribute = regexp.MustCompile(`^(?:(tool|key)="([^"]*)"|(type|index|role)="(\w*)")\s*`)
)

// parseK3Tag returns a tag's name, after a slash if it closes. The name is empty if the tag is malformed, or has an
// attribute whose text would otherwise be lost.
func parseK3Tag(part headerPart) (name string, attributes map[string]string) {
	match := k3TagName.FindSubmatch(part.text)
	if match == nil {
		return "", nil
	}
	if name = string(match[1]); part.marker == tokenizer.K3Close {
		name = "/" + name
	}
	attributes = map[string]string{}
	for rest := part.text[len(match[0]):]; len(rest) > 0; rest = rest[len(match[0]):] {
		if match = k3Attribute.FindSubmatch(rest); match == nil {
			return "", nil
		}
		key := string(match[1]) + string(match[3])
		if _, repeated := attributes[key]; repeated || key == "tool" && name != "call" || key == "key" && name != "argument" {
			return "", nil
		}
		attributes[key] = unescapeK3(string(match[2]) + string(match[4]))
	}
	return name, attributes
}

// k3Reader is the headerReader of [kimiK3Format]. Any closing tag may be missing. A tag that is unknown or out of
// place is text, markers included. A value that is not the JSON that its type promises becomes a string, unless it
// begins with a bracket.
type k3Reader struct {
	sections *sectionReader
	inTools  bool
	inCall   bool
	// members counts the arguments of the current call, and whole is true if it has them as one JSON text.
	members int
	whole   bool
	// value is nil outside an argument.
	value *xmlValue
}

func (r *k3Reader) header(h header, terminator string) {
	name, attributes := parseK3Tag(h[0])
	if !r.callTag(name, attributes) && !r.turnTag(name) {
		r.sections.write(h.String() + terminator)
	}
}

// turnTag acts on a tag that is no part of a call, and reports whether it counts here.
func (r *k3Reader) turnTag(name string) bool {
	s, next := r.sections, betweenSections
	switch {
	case name == "think" && s.section == betweenSections && !r.inCall:
		next = reasoningSection
	case name == "response" && s.section != contentSection && !r.inCall:
		next = contentSection
	case name == "tools" && s.mayCall && !r.inCall:
		r.inTools = true
	case name == "/tools" && (r.inTools || r.inCall):
		r.inTools = false
	case name == "/think" && s.section == reasoningSection, name == "/response" && s.section == contentSection:
	case name == "/message", name == "message" && s.section == betweenSections:
	default:
		return false
	}
	r.endCall(true)
	s.enter(next)
	return true
}

// callTag is turnTag for the tags of a call.
func (r *k3Reader) callTag(name string, attributes map[string]string) bool {
	s, next := r.sections, betweenSections
	switch key, hasKey := attributes["key"]; {
	case name == "call" && s.mayCall && attributes["tool"] != "":
		r.endCall(true)
		s.beginCall(attributes["tool"])
		r.inCall = true
	case !r.inCall:
		return false
	case name == "argument" && hasKey && !r.whole:
		r.beginValue(key, attributes["type"])
		next = argumentSection
	case name == "json" && r.members == 0 && !r.whole:
		r.whole, next = true, argumentSection
	case name == "/argument" && r.value != nil, name == "/json" && r.whole && s.section == argumentSection:
		r.endValue()
	case name == "/call":
		r.endCall(true)
	default:
		return false
	}
	s.enter(next)
	return true
}

func (r *k3Reader) beginValue(key, kind string) {
	r.endValue()
	r.sections.out.arguments(memberStart(key, r.members))
	r.members++
	if r.value = (&xmlValue{types: stringType, raw: true}); kind != "string" && kind != "" {
		r.value.types = anyType &^ stringType
	}
}

func (r *k3Reader) endValue() {
	if r.value != nil {
		r.sections.out.arguments(r.value.end())
		r.value = nil
	}
}

func (r *k3Reader) arguments(text string) {
	if r.value != nil {
		text = r.value.add(text)
	}
	r.sections.out.arguments(text)
}

func (r *k3Reader) endCall(complete bool) {
	switch out := r.sections.out; {
	case !complete && r.value != nil:
		out.arguments(r.value.breakOff())
	case !complete, !r.inCall, r.whole:
	case r.members == 0:
		out.arguments("{}")
	default:
		r.endValue()
		out.arguments("}")
	}
	*r = k3Reader{sections: r.sections, inTools: r.inTools}
}

func (r *k3Reader) isLayout(h header) bool {
	return slices.ContainsFunc([]string{"think", "response", "tools", "call", "argument", "json", "message"}, func(name string) bool {
		return strings.HasPrefix(name, string(h[0].text))
	})
}
