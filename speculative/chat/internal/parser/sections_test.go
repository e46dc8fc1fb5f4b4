package parser_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

type replacerFunc func(string) string

func (f replacerFunc) Replace(text string) string { return f(text) }

// sectionFolders has the formats whose markers must be tokens.
var sectionFolders = map[string]func(testing.TB) string{"k3": chattest.KimiK3, "harmony": chattest.Harmony}

var k3Suite = formatSuite{
	markers: replacerFunc(chattest.K3Parts),
	cases: []parseCase{
		{"an answer", "\né ¶ b\n⟨/response⟩⟨/message⟩", "\né ", " b\n", nil},
		{"two calls", "a¶Hi. ⟦«f¦⌈s‹é \"a\"\n⌉⌈n›1e2⌉»«g¦»⟧", "a", "Hi. ", list(`f {"s": "é \"a\"\n", "n": 1e2}`, "g {}")},
		{"the type is the tag's", `¶⟦«f¦⌈n‹007⌉⌈s" type="array"⟩[1,"b"]⌉⌈e‹⌉⌈x"⟩1⌉⌈y›many⌉»⟧`, "", "", list(`f {"n": "007", "s": [1,"b"], "e": "", "x": "1", "y": "many"}`)},
		{"escapes", "¶⟦«a&amp;quot;¦⌈&quot;‹&amp;⌉»⟧", "", "", list(`a&quot; {"\"": "&amp;"}`)},
		{"one JSON text", `¶⟦«f¦⟨json type="object"⟩{"a":1}⟨/json⟩»⟧`, "", "", list(`f {"a":1}`)},
		{"layout", "⟨/think⟩\n⟨response⟩⟨/response⟩ ⟨tools⟩\n«f¦\n⌈n›1⌉\n»\n⟧", "", "", list(`f {"n": 1}`)},
		{"no closing tags", "a⟨response⟩b⟨tools⟩«f¦⌈s‹c⌈n›1«g¦⌈s‹d", "a", "b", list(`f {"s": "c", "n": 1}`, `g {"s": "d"}`)},
		{"a call ends the reasoning", "a«f¦»", "a", "", list("f {}")},
		{"no response tag", "a⟨/think⟩b", "a", "b", nil},
		{"no separator", "a⟨/think⟨response⟩b⟨/response", "a", "b", nil},
		{"tags out of place", "⟩⟨think⟩⟨b⟩¶⟨/think⟩⌈a‹⌉» ⟨ c", "⟩⟨think⟩⟨b⟩", "⟨/think⟩⌈a‹⌉» ⟨ c", nil},
		{"a call without a name", "¶⟦«¦⌈s‹a⌉»⟧", "", "«¦⌈s‹a⌉»", nil},
		{"stray text", "¶⟦«f¦so⌈n›1⌉»⟧ on", "", "soon", list(`f {"n": 1}`)},
		{"other markers", "<think>a</think>¶[BOS]⟦«f¦⌈s‹[BOS]⌉»⟧", "<think>a</think>", "", list(`f {"s": "[BOS]"}`)},
	},
	inContent: "¶",
	inString:  "¶⟦«f¦⌈s‹",
	parts:     `§ ⟨/ think ⟩ ⟨ response ⟩ § ⟦ « § ¦ ⌈ § ‹ § ⌉ ⌈ § › § ⌉ » « § ¦ ⟨ json ⟩ § ⟨/json⟩ » ⟧ §`,
	repeats:   [][2]string{{"", "⟨"}, {"⟨", " "}, {"«f¦", "⌈n›1⌉"}, {"«f¦⌈n›", "1"}, {"", "«f¦"}},
}

var harmonySuite = formatSuite{
	markers: replacerFunc(chattest.HarmonyMarkers),
	cases: []parseCase{
		{"an answer", "⟨analysis⟩\né ¶⟨final⟩ b\n", "\né ", " b\n", nil},
		{"a preamble", `⟨analysis⟩a¶⟨commentary⟩Hi.¶⟨commentary to=functions.f №json⟩{"a": 1}`, "a", "Hi.", list(`f {"a": 1}`)},
		{"several messages", "⟨analysis⟩a¶⟨commentary⟩b¶⟨analysis⟩¶⟨analysis⟩c¶⟨final №json⟩d⟧", "a\nc", "b\nd", nil},
		{"a channel twice", " to=functions.f⟨commentary to=functions.f⟨analysis json⟩", "", "", list("f {}")},
		{"two recipients", " to=functions.f⟨commentary to=functions.g⟩", "", "commentary to=functions.g", list("f {}")},
		{"a recipient that is no tool", "⟨commentary to=assistant⟩a", "", "a", nil},
		{"unknown words", "⟨comment №response⟩a", "", "a", nil},
		{"no channel", "⟩a", "", "a", nil},
		{"no header", " I cannot.", "", "I cannot.", nil},
		{"a long text without a header", strings.Repeat("é", 300), "", strings.Repeat("é", 300), nil},
		{"no marker for the message", "⟨analysis Think¶⟨finalHello there", "Think", "Hello there", nil},
		{"no marker for arguments", `⟨commentary to=functions.f json{"a": 1}`, "", "", list(`f {"a": 1}`)},
		{"no end marker", "⟨analysis⟩a⟦assistant⟨analysis⟩b⟨final⟩c", "a\nb", "c", nil},
		{"no start", "⟨analysis⟩a⟧\n⟨final⟩b⟧ c", "a", "b\nc", nil},
		{"text in a header", "⟨commentary to=functions.f is it⟩{}", "", "is it", list("f {}")},
		{"markers out of place", "⟨final⟩a⟩№<think>", "", "a⟩№<think>", nil},
		{"ignored end tokens", "⟨commentary to=functions.f⟩{}<|call|>⟦assistant⟨final⟩a<|return|>", "", "a", list("f {}")},
	},
	inContent: "⟨final⟩",
	inString:  `⟨commentary to=functions.f⟩{"s": "`,
	parts:     `⟨ analysis ⟩ § ⟧ ⟦ assistant ⟨ commentary ⟩ § ⟧ ⟦ assistant ·to= functions. § ⟨ commentary ·json ⟩ {"§": "§"} ¶ ⟨ final · № json ⟩ §`,
	repeats:   [][2]string{{"", "⟨"}, {"", "№"}, {"", " "}, {"", "⟨final⟩a¶"}, {"", " to=f⟩¶"}},
}

// randomSections writes a reply of one of the two formats, and the answer that it stands for. Its texts
// spell the format's markers with ‖ inside, which makes them text.
func randomSections(b *replyBuilder) (want chattest.Answer, reply string) {
	long := formatSuites[b.family].markers.Replace
	spelled := strings.NewReplacer("<|", "<‖|").Replace
	text := func() string { return spelled(long(b.fragments())) }
	var calls []string
	for range b.IntN(3) {
		name, members, tags := []string{"f", "g", "undeclared"}[b.IntN(3)], []string(nil), ""
		for i := range b.IntN(3) {
			value, kind := text(), "‹"
			written := pyjson.Quote(value, false)
			if b.chance(2) {
				value, kind = fmt.Sprintf("[%s,%s1]", written, b.space()), `" type="array"⟩`
				written = value
			}
			members, tags = append(members, fmt.Sprintf(`"k%d": %s`, i, written)), tags+long(fmt.Sprint("⌈k", i, kind))+value+long("⌉")
		}
		arguments := "{" + strings.Join(members, ", ") + "}"
		want.Calls = append(want.Calls, chat.ToolCall{Name: name, Arguments: arguments})
		if b.family == "k3" {
			calls = append(calls, long("«"+name+"¦")+tags+long("»"))
		} else {
			header := []string{" to=functions.%s⟨commentary json⟩", "⟨commentary to=functions.%s №json⟩", "⟨analysis to=%s⟩"}[b.IntN(3)]
			calls = append(calls, long("¶"+fmt.Sprintf(header, name))+arguments)
		}
	}
	want.Reasoning, want.Content = text(), text()
	if b.family == "k3" {
		return want, want.Reasoning + long("¶") + want.Content + long("⟦") + strings.Join(calls, "") + long("⟧")
	}
	return want, long("⟨analysis⟩") + want.Reasoning + long("¶⟨"+[]string{"final", "commentary"}[b.IntN(2)]+"⟩") + want.Content + strings.Join(calls, "")
}

// No reply is ambiguous, since only tokens are markers.
func TestRandomSectionsComeBackAsTheyWereBuilt(t *testing.T) {
	for name := range sectionFolders {
		f := loadSuite(t, name)[0]
		f.spells = true
		for seed := range uint64(200) {
			b := &replyBuilder{Rand: rand.New(rand.NewPCG(seed, 0)), family: name}
			want, reply := randomSections(b)
			for _, n := range []int{1, 2, 7, 1 << 30} {
				got := f.parseText(t, reply, func(int) bool { return b.chance(n) })
				require.Equal(t, strings.ReplaceAll(fmt.Sprintf("%q %q %q", want.Reasoning, want.Content, want.CallTexts()), "‖", ""),
					fmt.Sprintf("%q %q %q", got.Reasoning, got.Content, got.CallTexts()), "%s, seed %d", name, seed)
			}
		}
	}
}

func TestSectionsGiveOneAnswerAtEverySplit(t *testing.T) {
	for name := range sectionFolders {
		f, suite := loadSuite(t, name)[0], formatSuites[name]
		for _, c := range suite.cases {
			f.truncated = !f.truncated
			f.parseEverySplit(t, suite.markers.Replace(c.stream))
		}
	}
}

func TestHarmonyIsReadAsItsMakersReadIt(t *testing.T) {
	m := chattest.LoadModel(t, chattest.Harmony(t))
	request := m.Ask(t, chattest.WithTools)
	for _, c := range chattest.ReadSectionsExpected(t).Harmony {
		var reasoning, content, calls []string
		for _, message := range c.Messages {
			switch {
			case message.Recipient != "":
				calls = append(calls, strings.TrimPrefix(message.Recipient, "functions.")+" "+message.Text)
			case message.Text == "":
			case message.Channel == "analysis":
				reasoning = append(reasoning, message.Text)
			default:
				content = append(content, message.Text)
			}
		}
		want := parseCase{"", c.Reply, strings.Join(reasoning, "\n"), strings.Join(content, "\n"), calls}
		want.check(t, request.Parse(t, chattest.Encode(t, m.Tokenizer, c.Reply)))
	}
}

// What the next prompt writes of a turn is what the model wrote, so that its prefix can be reused.
func TestK3ReadsBackTheTurnsThatItWrites(t *testing.T) {
	m := chattest.LoadModel(t, chattest.KimiK3(t))
	request, closed := m.Ask(t, chattest.WithTools), chat.TemplateOptions{Tools: chattest.WithTools.Tools, NoGenerationPrompt: true}
	for _, c := range chattest.ReadSectionsExpected(t).K3 {
		for _, turn := range c.Messages {
			if turn.Role != "assistant" || turn.Name != "" || turn.Parts != nil {
				continue
			}
			ids := m.Ask(t, closed, turn).Prompt
			got := request.Parse(t, ids[len(request.Prompt):len(ids)-1])
			want := chattest.Answer{Reasoning: turn.Reasoning, Content: turn.Content, Calls: slices.Clone(turn.ToolCalls)}
			for i := range want.Calls {
				want.Calls[i].Arguments = cmp.Or(want.Calls[i].Arguments, "{}")
			}
			require.Equal(t, want.Text(), got.Text())
			again := chat.Message{Role: "assistant", Reasoning: got.Reasoning, Content: got.Content, ToolCalls: got.Calls}
			require.Equal(t, ids, m.Ask(t, closed, again).Prompt)
		}
	}
}

func TestWithoutToolsSectionsKeepTheirCallsAsText(t *testing.T) {
	for name, c := range map[string]struct{ reply, content string }{
		"k3":      {"¶a⟦«f¦⌈s‹b⌉»⟧", "a⟨tools⟩«f¦⌈s‹b⌉»⟨/tools⟩"},
		"harmony": {"⟨commentary to=functions.f №json⟩{}", "⟨commentary to=functions.f №json⟩{}"},
	} {
		f, long := loadFormat(t, sectionFolders[name](t), chat.TemplateOptions{}, false), formatSuites[name].markers.Replace
		assert.Equal(t, chattest.Answer{Content: long(c.content)}, f.parseEverySplit(t, long(c.reply)))
	}
}

func TestAnAnswerThatIsCutOffShowsNoPieceOfALayout(t *testing.T) {
	for name, reply := range map[string]string{"k3": "a¶b⟨/response⟩⟨/message⟩", "harmony": "⟨analysis⟩a¶⟨final⟩b⟧"} {
		f, text := loadSuite(t, name)[0], formatSuites[name].markers.Replace(reply)
		_, ids := f.tokenize(text, func(int) bool { return true })
		for n := range ids {
			p, _ := f.tokenize(text, func(int) bool { return true })
			got := chattest.Join(t, ids[:n], func(id int) chat.Output { return public(p.Next(id)) }, func() chat.Output { return public(p.Flush(true)) })
			assert.Contains(t, list("|", "a|", "a|b"), got.Reasoning+"|"+got.Content, "%s, %d tokens", name, n)
		}
	}
	for name, c := range map[string]parseCase{
		"k3":      {stream: "«f¦⌈n›1⌉⌈s‹a", calls: list(`f {"n": 1, "s": "a`)},
		"harmony": {stream: " to=functions.f", content: "to=functions.f"},
	} {
		f := loadSuite(t, name)[0]
		f.truncated = true
		c.check(t, f.parseEverySplit(t, formatSuites[name].markers.Replace(c.stream)))
	}
}

// The tokens before ‖ are the reasoning's.
func TestSectionsCountTheirReasoning(t *testing.T) {
	for name, replies := range map[string][]string{
		"k3":      {"a b¶‖c⟨/response⟩", "a¶‖⟦«f¦»⟧", "a⟨/think⟩‖c", "a b‖", "a⟨/‖"},
		"harmony": {"⟨analysis⟩a¶⟨final⟩‖b", "‖⟨final⟩b", "⟨analysis⟩a⟧‖⟦assistant to=f⟩{}", "⟨analysis⟩a¶⟨analysis⟩b¶⟨commentary⟩‖c¶⟨analysis⟩d", "⟨analysis⟩a‖"},
	} {
		m := chattest.LoadModel(t, sectionFolders[name](t))
		request := m.Ask(t, chattest.WithTools)
		for _, reply := range replies {
			before, after, _ := strings.Cut(formatSuites[name].markers.Replace(reply), "‖")
			reasoned, p := chattest.Encode(t, m.Tokenizer, before), m.Template.NewParser(request.Prompt, request.Messages, request.Options)
			chattest.Join(t, slices.Concat(reasoned, chattest.Encode(t, m.Tokenizer, after)), p.Next, p.FlushTruncated)
			assert.Equal(t, len(reasoned), p.ReasoningTokens(), reply)
		}
	}
}

func TestSectionsBeginWhereThePromptEnds(t *testing.T) {
	continued := chat.TemplateOptions{ContinueFinalMessage: true}
	for _, c := range []struct {
		name  string
		opts  chat.TemplateOptions
		last  chat.Message
		reply string
		want  chattest.Answer
	}{
		{"k3", chat.TemplateOptions{Thinking: new(false)}, chat.Message{}, " b", chattest.Answer{Content: " b"}},
		{"k3", chat.TemplateOptions{NoGenerationPrompt: true}, chat.Message{}, `⟨message role="assistant"⟩⟨think⟩a¶b`, chattest.Answer{Reasoning: "a", Content: "b"}},
		{"k3", continued, chat.Message{Reasoning: "x"}, " a¶b", chattest.Answer{Reasoning: " a", Content: "b"}},
		{"k3", continued, chat.Message{Content: "<|open|>think<|sep|>"}, " b", chattest.Answer{Content: " b"}},
		{"harmony", chat.TemplateOptions{NoGenerationPrompt: true}, chat.Message{}, "⟦assistant⟨final⟩b", chattest.Answer{Content: "b"}},
		{"harmony", continued, chat.Message{Reasoning: "x"}, " a¶⟨final⟩b", chattest.Answer{Reasoning: " a", Content: "b"}},
		{"harmony", continued, chat.Message{Content: "x"}, " b", chattest.Answer{Content: " b"}},
		{"harmony", continued, chat.Message{}, " final", chattest.Answer{Content: " final"}},
	} {
		m := chattest.LoadModel(t, sectionFolders[c.name](t))
		c.last.Role = "assistant"
		assert.Equal(t, c.want, m.Ask(t, c.opts, c.last).Parse(t, chattest.Encode(t, m.Tokenizer, formatSuites[c.name].markers.Replace(c.reply))), c.reply)
	}
}
