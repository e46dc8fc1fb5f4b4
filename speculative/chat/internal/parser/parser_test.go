package parser_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
)

// A parseCase has each call as its name, a space and its arguments. Markers are short in all fields.
type parseCase struct {
	name, stream       string
	reasoning, content string
	calls              []string
}

func list(calls ...string) []string { return calls }

// The prompt ends with <think>.
var kimiCases = []parseCase{
	{"reasoning", "\n思 <b\n⟩\n答 😀 <", "\n思 <b\n", "\n答 😀 <", nil},
	{"cut in reasoning", "so </thin", "so </thin", "", nil},
	{"misplaced markers", "⟨a⌉⟧¦⟩c⟩d⌉⟧¦⟨", "⟨a⌉⟧¦", "c⟩d⌉⟧¦⟨", nil},
	{"mentions", "Use ⟦ \n⌈ and ¦ or ⌉.⟩`⌈f` ⌈id¦args⌉ ⟦\n⟦⌈functions.f:0¦{}⌉⟧⟧ ⌈", "Use ⟦ \n⌈ and ¦ or ⌉.", "`⌈f` ⌈id¦args⌉ ⟦\n⟧ ⌈", list("f {}")},
	{"two calls", `r⟩Hi. ⟦⌈functions.f:0¦{"a": "é"}⌉⌈functions.g:1¦{}⌉⟧`, "r", "Hi. ", list(`f {"a": "é"}`, "g {}")},
	{"content after calls", "⟩⟦⌈functions.f:0¦{}⌉⟧\nDone.", "", "Done.", list("f {}")},
	{"reasoning left open", "r⟦⌈functions.f:0¦{}⌉⟧", "r", "", list("f {}")},
	{"white space", "⟩⟦\n⌈ functions.f:0\n¦ { }\n⌉\n⟧\n", "", "", list("f { }")},
	{"stray text", "⟩⟦⌈functions.f:0¦{}⌉ and so, ⌈functions.g:1¦{}⌉.⟧", "", "and so, .", list("f {}", "g {}")},
	{"no arguments", "⟩⟦⌈functions.f:0¦⌉⌈functions.g:1⌉⟧", "", "", list("f {}", "g {}")},
	{"markers in strings", `⟩⌈functions.f:0¦{"⌉": "⟩}⌉⟧⟦⌈functions.g:1¦{}⌉\"⌉" }⌉`, "", "", list(`f {"⌉": "⟩}⌉⟧⟦⌈functions.g:1¦{}⌉\"⌉" }`)},
	{"a marker after a raw line break", "⟩⌈f:0¦{\"a\": \"\n⌉ b\"}⌉", "", "", list("f {\"a\": \"\n⌉ b\"}")},
	{"markers in arguments", "⟩⌈f:0¦[⟨⟩¦]⌉", "", "", list("f [⟨⟩¦]")},
	{"odd ids", "⟩⌈f:0¦1⌉⌈functions.g¦2⌉⌈f:call_x¦3⌉⌈a.b-é:c:7¦4⌉⌈mcp:time¦5⌉", "", "",
		list("f 1", "g 2", "f 3", "a.b-é:c 4", "mcp:time 5")},

	{"a draft", `a ⟦⌈functions.f:0¦{"a": "⟩"}⌉⟧ no⟩⟦⌈functions.g:0¦{}⌉⟧`, `a ⟦⌈functions.f:0¦{"a": "⟩"}⌉⟧ no`, "", list("g {}")},
	{"a draft at the end", "⟦\n⌈ f ¦ ⌉ ⟧\n⟩b", "⟦\n⌈ f ¦ ⌉ ⟧\n", "b", nil},
	{"a draft without its quote", `⌈f:0¦{"a": "b, no.⟩Say "hi".`, `⌈f:0¦{"a": "b, no.`, `Say "hi".`, nil},
	{"the last run is real", "a⌈f:0¦[1]⌉ no ⟦⌈f:0¦[2]⌉⟧\n⟦⌈g:1¦[3]⌉⟧ b", "a⌈f:0¦[1]⌉ no ", "b", list("f [2]", "g [3]")},
	{"a draft without its end", "⌈f:0¦[1] no ⌈g:0¦{a, no ⌈g:0¦[2]⌉", "⌈f:0¦[1] no ⌈g:0¦{a, no ", "", list("g [2]")},

	{"no section markers", "r⌈functions.f:0¦{}⌉", "r", "", list("f {}")},
	{"no call begin", "⟩⟦functions.f:0¦{}⌉⟧", "", "", list("f {}")},
	{"no call end", "⟩⟦⌈functions.f:0¦[1]⌈functions.g:1¦[2]⟧", "", "", list("f [1]", "g [2]")},
	{"no argument marker", `⟩⟦⌈functions.f:0{"a":1}⌉⌈functions.g {"b":2}⌉⟧`, "", "", list(`f {"a":1}`, `g {"b":2}`)},
	{"no argument marker or brace", `⟩⟦⌈f:0¦{}⌉⌈functions.f:0 "a":1}⌉⌈g:1¦{}⌉⟧`, "", `⌈functions.f:0 "a":1}⌉`, list("f {}", "g {}")},
	{"no closing quote", `⟩⟦⌈f:0¦{"a": "⌉ b}⌉⌈g:1¦{"c": 1}⌉⌈g:2¦{"d": "e⌉⟧`, "", "", list(`f {"a": "⌉ b}`, `g {"c": 1}`, `g {"d": "e`)},
	{"no closing quote before content", `⟩⟦⌈f:0¦{"a": "b}⌉⟧Done.`, "", "Done.", list(`f {"a": "b}`)},
	{"a brace too many", `⟩⌈f:0¦{"a": 1}, "b": "⌉"}⌉`, "", "", list(`f {"a": 1}, "b": "⌉"}`)},
	{"only a call end", "⟩⟦functions.f:0{}⌉oops⌉⟧", "", "oops⌉", list("f {}")},
	{"only an id", "⟩⟦⌈functions.f:0¦{}⌉functions.g:1⟧", "", "functions.g:1", list("f {}")},
	{"no name", `⟩⟦⌈¦{"a": 1}⌉⟧`, "", `⟦⌈¦{"a": 1}⌉⟧`, nil},
	{"prose for an id", "⟩⟦⌈f: let me see¦{}⌉⟧", "", "⟦⌈f: let me see¦{}⌉⟧", nil},
	{"prose for a section", "⟩⟦I cannot.⟧", "", "⟦I cannot.⟧", nil},
	{"bad JSON", "⟩⟦⌈functions.f:0¦{a: 1,}⌉⟧", "", "", list("f {a: 1,}")},
	{"cut in the id", "⟩⟦⌈functions.f", "", "⟦⌈functions.f", nil},
	{"cut before arguments", "⟩⟦⌈functions.f:0¦", "", "", list("f ")},
	{"cut in arguments", `⟩⟦⌈functions.f:0¦{"a": "<|tool`, "", "", list(`f {"a": "<|tool`)},
	{"cut in a character", "⟩⌈functions.f:0¦\"\xe4\xb8", "", "", list("f \"\uFFFD")},
}

var hermesCases = []parseCase{
	{"content", " \nHi <tool 中\n", "", " \nHi <tool 中\n", nil},
	{"reasoning", "\n⟨\na\n\nb\n⟩\n\n c\n", "a\n\nb", " c\n", nil},
	{"cut in reasoning", "⟨\na <", "a <", "", nil},
	{"misplaced markers", "a⟨b⟩c»", "", "a⟨b⟩c»", nil},
	{"markers after reasoning", "⟨⟨»⟩⟨a⟩", "⟨»", "⟨a⟩", nil},
	{"reasoning skipped", "\n⟩\n\na⟩", "", "a⟩", nil},
	{"mentions", "⟨a «\n b⟩c \n« » «{} «\n«{\"name\": \"f\"}»» «\n", "a «\n b", "c \n« » «{} «\n» «\n", list("f {}")},
	{"a mention with a quote", `⟨«{" opens⟩«{" it. «{"name": "f"}»`, `«{" opens`, `«{" it.`, list("f {}")},
	{"two calls", "⟨\nr\n⟩\n\nHi.\n«\n{\"name\": \"f\", \"arguments\": {\"a\": [\"é}\\\"\", {}]}}\n»\n«\n{\"name\": \"g\", \"arguments\": {}}\n»\n",
		"r", "Hi.", list(`f {"a": ["é}\"", {}]}`, "g {}")},
	{"content around a call", "a\n«{\"name\": \"f\"}»\nb", "", "a\nb", list("f {}")},
	{"reasoning left open", `⟨r«{"name":"f","arguments":{}}»`, "r", "", list("f {}")},
	{"arguments first", `«{"arguments": {"name": "x"}, "name": "\u00e9"}»`, "", "", list(`é {"name": "x"}`)},
	{"parameters", `«{"name": "f", "parameters": {"a": 1}}»`, "", "", list(`f {"a": 1}`)},
	{"arguments in a string", `«{"name": "f", "arguments": "{\"a\": 1}"}»`, "", "", list(`f {"a": 1}`)},
	{"markers in strings", `«{"arguments": {"»": "⟩}}»«\"»"}, "name": "f"}»`, "", "", list(`f {"»": "⟩}}»«\"»"}`)},

	{"a draft", "⟨\na «\n{\"name\": \"f\", \"arguments\": [\"⟩\"]}\n» no\n⟩\n\n«{\"name\": \"g\"}»",
		"a «\n{\"name\": \"f\", \"arguments\": [\"⟩\"]}\n» no", "", list("g {}")},
	{"a draft without its quote", `⟨«{"name": "f", "arguments": ["a, no⟩«{"name": "g"}»`, `«{"name": "f", "arguments": ["a, no`, "", list("g {}")},
	{"the last run is real", `⟨«{"name": "f"}» no «{"name": "g"}}» «{"name": "f"}» b`, `«{"name": "f"}» no `, "} b", list("g {}", "f {}")},
	{"a draft without its end", `⟨«{"name": "f"} no «{"name": "f", "arguments": {no «{"name": "g"}»`,
		`«{"name": "f"} no «{"name": "f", "arguments": {no `, "", list("g {}")},

	{"no end marker", `«{"name": "f", "arguments": 1}«{"name": "g", "arguments": 2}`, "", "", list("f 1", "g 2")},
	{"no name", `«{"arguments": {"a": 1}}»`, "", `«{"arguments": {"a": 1}}»`, nil},
	{"a name that is no string", `«{"name": 7}»`, "", `«{"name": 7}»`, nil},
	{"a name without its quote", `«{"name": "f, "arguments": {}}»`, "", `«{"name": "f, "arguments": {}}»`, nil},
	{"not JSON", "«f(a=1)» b", "", "«f(a=1)» b", nil},
	{"another key", `«{"name": "f", "a": 1}»`, "", `"a": 1`, list("f ")},
	{"two objects", `«{"name": "f", "arguments": {}} {"name": "g"}»`, "", `{"name": "g"}`, list("f {}")},
	{"bad JSON", `«{"name": "f", "arguments": {a: 1,}, oops}»`, "", "oops}", list("f {a: 1,}")},
	{"no closing quote", "«{\"name\": \"f\", \"arguments\": {\"a\": \"b}}\n»c", "", "c", list(`f {"a": "b}}`)},
	{"no closing quote before a call", `«{"name": "f", "arguments": {"a": "b}}»«{"name": "g"}»`, "", "", list(`f {"a": "b}}`, "g {}")},
	{"cut in the name", `«{"name": "f`, "", `«{"name": "f`, nil},
	{"cut in a key", `«{"name": "f", "argu`, "", `"argu`, list("f ")},
	{"cut in arguments", `«{"name": "f", "arguments": {"a": "</tool`, "", "", list(`f {"a": "</tool`)},
}

var parseCases = map[string][]parseCase{"kimi": kimiCases, "hermes": hermesCases}

func (c parseCase) check(t *testing.T, got chattest.Answer) {
	t.Helper()
	want := parseCase{c.name, c.stream, chattest.Expand(c.reasoning), chattest.Expand(c.content), nil}
	for _, call := range c.calls {
		want.calls = append(want.calls, chattest.Expand(call))
	}
	assert.Equal(t, want, parseCase{c.name, c.stream, got.Reasoning, got.Content, got.CallTexts()})
}

func TestEverySplitGivesTheSameAnswer(t *testing.T) {
	for family, cases := range parseCases {
		formats := loadFormats(t, family, chattest.WithTools)
		for _, c := range cases {
			t.Run(family+"/"+c.name, func(t *testing.T) {
				for _, f := range formats {
					c.check(t, f.parseEverySplit(t, c.stream))
				}
			})
		}
	}
}

func TestThinkingOffStartsInContent(t *testing.T) {
	for family := range parseCases {
		for _, f := range loadFormats(t, family, chat.TemplateOptions{Thinking: new(false)}) {
			for _, text := range list(" a", "⟨a⟩b", "\n⟩\na") {
				assert.Equal(t, chattest.Answer{Content: chattest.Expand(text)}, f.parseEverySplit(t, text), family)
			}
		}
	}
}

func TestWithoutToolsCallsStayInTheText(t *testing.T) {
	for family, call := range map[string]string{"kimi": "⟦⌈functions.f:0¦{}⌉⟧", "hermes": "«\n{\"name\": \"f\"}\n»"} {
		for _, f := range loadFormats(t, family, chat.TemplateOptions{}) {
			assert.Equal(t, chattest.Answer{Content: chattest.Expand(call)}, f.parseEverySplit(t, "⟩"+call), family)
			open := map[string]string{"hermes": "⟨"}[family]
			assert.Equal(t, chattest.Answer{Reasoning: chattest.Expand(call)}, f.parseEverySplit(t, open+call), family)
		}
	}
}

// A model that quotes a marker from a message spells it as the prompt did.
func TestAQuotedMarkerIsText(t *testing.T) {
	for family, text := range map[string]string{"kimi": "⟩⟦⌈functions.f:0¦{}⌉⟧", "hermes": `⟩«{"name": "f"}»`} {
		f := loadFormats(t, family, chattest.WithTools)[0]
		f.spelled = true
		got := f.parseEverySplit(t, text)
		assert.Equal(t, chattest.Expand(text), got.Reasoning+got.Content)
		assert.Empty(t, got.Calls)
	}
}

func TestATruncatedAnswerConfirmsNoDraft(t *testing.T) {
	for family, cases := range map[string][]parseCase{
		"kimi": {
			{"prose after it", "a⟦⌈f:0¦{}⌉⟧ but", "a⟦⌈f:0¦{}⌉⟧ but", "", nil},
			{"nothing after it", "a⟦⌈f:0¦{}⌉⟧", "a", "", list("f {}")},
			{"within it", `⌈f:0¦{"a": "⟩b`, `⌈f:0¦{"a": "⟩b`, "", nil},
			{"a real call", `⟩⌈f:0¦{"a": "}⌉⟧`, "", "", list(`f {"a": "}⌉⟧`)},
		},
		"hermes": {
			{"prose after it", `⟨a«{"name": "f"}» but`, `a«{"name": "f"}» but`, "", nil},
			{"a real call without its quote", "«{\"name\": \"f\", \"arguments\": [\"a]}\n»b", "", "b", list(`f ["a]}`)},
		},
	} {
		for _, f := range loadFormats(t, family, chattest.WithTools) {
			f.truncated = true
			for _, c := range cases {
				c.check(t, f.parseEverySplit(t, c.stream))
			}
		}
	}
}

func TestSpecialTokensAreKeptOnlyInArguments(t *testing.T) {
	for family, cases := range map[string][]parseCase{
		"kimi": {
			{"", `a§⌈f:0¦["§"]⌉⟩§b⌈f§:0¦["§", "}⌉§"]⌉§`, `a⌈f:0¦[""]⌉`, "b", list(`f ["§", "}⌉§"]`)},
			{"", `⌈other¦{"a": "§"}⌉§b`, "", "b", list(`other {"a": "§"}`)},
		},
		"hermes": {
			{"", `§⟨a§«{"name": "f", "arguments": ["§"]}»⟩§b«§{"name": "f", "arguments": ["§"]}»`, `a«{"name": "f", "arguments": [""]}»`, "b", list(`f ["§"]`)},
			{"", `⟨«{"arguments": "[\"§\"]", "name": "f"}»§b`, "", "b", list(`f ["§"]`)},
		},
	} {
		f := loadFormats(t, family, chattest.WithTools)[0]
		special := map[string]string{"kimi": "<|im_user|>", "hermes": "<|im_start|>"}[family]
		for _, c := range cases {
			c.stream, c.calls = strings.ReplaceAll(c.stream, "§", special), list(strings.ReplaceAll(c.calls[0], "§", special))
			c.check(t, f.parseEverySplit(t, c.stream))
		}
	}
}

func TestNoMoreIsHeldBackThanNeeded(t *testing.T) {
	long := strings.Repeat("x", 600)
	for family, cases := range map[string][]struct{ stream, reasoning, content, arguments string }{
		"kimi": {
			{stream: "⟦ and ⌈ and ¦ a", reasoning: "⟦ and ⌈ and ¦ a"},
			{stream: "⟦⌈" + long, reasoning: "⟦⌈" + long},
			{stream: "a⌈f:0¦{}⌉ b", reasoning: "a"},
			{stream: "a⌈f:0¦{}⌉ b⌈f:0¦", reasoning: "a⌈f:0¦{}⌉ b"},
			{stream: "⟩`⌈`", content: "`⌈`"},
			{stream: `⟩⌈f:0¦["⌉ a`, arguments: `["⌉ a`},
			{stream: `⟩⌈f:0¦["}⌉⟧` + long, arguments: `["}⌉⟧` + long},
		},
		"hermes": {
			{stream: "⟨« a", reasoning: "« a"},
			{stream: `⟨«{"name": a`, reasoning: `«{"name": a`},
			{stream: "⟨«{\"a\nb", reasoning: "«{\"a\nb"},
			{stream: `⟨a«{"name": "f"}» b⟩c`, reasoning: `a«{"name": "f"}» b`, content: "c"},
			{stream: `«{"name": "f", "arguments": ["» a`, arguments: `["» a`},
		},
	} {
		for _, f := range loadFormats(t, family, chattest.WithTools) {
			for _, c := range cases {
				reasoning, content, arguments := f.sentSoFar(c.stream)
				assert.Equal(t, list(chattest.Expand(c.reasoning), chattest.Expand(c.content), chattest.Expand(c.arguments)), list(reasoning, content, arguments), c.stream)
			}
		}
	}
}

func TestLongArgumentsStreamAsTheyCome(t *testing.T) {
	for family, opening := range map[string]string{"kimi": `⟩⌈functions.f:0¦["`, "hermes": `«{"name": "f", "arguments": ["`} {
		p, ids := loadFormats(t, family, chattest.WithTools)[0].tokenize(chattest.Expand(opening)+"x", func(int) bool { return true })
		for _, id := range ids {
			p.Next(id)
		}
		letter := ids[len(ids)-1]
		for i := range 200_000 {
			if calls := p.Next(letter).ToolCalls; len(calls) != 1 || calls[0] != (parser.ToolCallDelta{Arguments: "x"}) {
				t.Fatalf("%s: token %d gave %v", family, i, calls)
			}
		}
	}
}

// Each § stands for text that must come out somewhere, however the call is damaged.
func TestDamagedCallsLoseNoText(t *testing.T) {
	for family, parts := range map[string][]string{
		"kimi":   strings.Fields(`§ ⟩ § ⟦ ⌈ functions.§ :0 ¦ { "§": "§" } ⌉ ⌈ functions.§ :1 ¦ { "§": [§] } ⌉ ⟧`),
		"hermes": strings.Fields(`⟨ § ⟩ § « { "name" : " § " , "arguments" : { "§": " § " } } » « { "arguments": [§] , "name":"§" } » §`),
	} {
		for _, f := range loadFormats(t, family, chattest.WithTools) {
			for missing := range len(parts) + 1 {
				whole := strings.Join(parts[:missing], "") + strings.Join(parts[min(missing+1, len(parts)):], "")
				for end := range whole + " " {
					got := f.parseWhole(t, whole[:end])
					require.Equal(t, strings.Count(whole[:end], "§"), strings.Count(got.Text(), "§"), "%q gave %q", whole[:end], got)
				}
			}
		}
	}
}

func FuzzParser(f *testing.F) {
	formats := map[bool][]format{true: loadFormats(f, "kimi", chattest.WithTools), false: loadFormats(f, "hermes", chattest.WithTools)}
	for family, cases := range parseCases {
		for _, c := range cases {
			f.Add(family == "kimi", strings.ReplaceAll(c.stream, "é", "§"), uint64(0x9e3779b97f4a7c15))
		}
	}
	f.Fuzz(func(t *testing.T, kimi bool, stream string, cuts uint64) {
		for _, format := range formats[kimi] {
			format.checkAnyStream(t, stream, cuts)
		}
	})
}

// checkAnyStream requires what holds however a stream is damaged.
func (f format) checkAnyStream(t *testing.T, stream string, cuts uint64) {
	whole := f.parseWhole(t, stream)
	require.Equal(t, whole, f.parseCut(t, stream, func(at int) bool { return cuts>>(at%64)&1 == 1 }))
	require.Equal(t, whole, f.parseCut(t, stream, func(int) bool { return true }))
	// Only a JSON escape can make a § of other characters.
	if utf8.ValidString(stream) && !strings.Contains(stream, `\u`) {
		require.Equal(t, strings.Count(stream, "§"), strings.Count(whole.Text(), "§"))
	}
}
