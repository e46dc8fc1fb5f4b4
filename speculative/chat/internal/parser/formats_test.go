package parser_test

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/speculative/chat"
)

// A formatSuite tests a format other than Kimi's and Hermes. Its texts have short markers.
type formatSuite struct {
	markers interface{ Replace(string) string }
	cases   []parseCase
	// inString is a call of f up to a string's first character, and inContent is what comes before content.
	inString, inContent string
	// parts make calls, in which each § must come out somewhere. A · is a line break.
	parts string
	// repeats are a start, and what is then repeated.
	repeats [][2]string
}

var (
	deepSeekMarkers = strings.NewReplacer(
		"⟦", "<｜tool▁calls▁begin｜>", "⟧", "<｜tool▁calls▁end｜>", "⌈", "<｜tool▁call▁begin｜>", "¦", "<｜tool▁sep｜>", "⌉", "<｜tool▁call▁end｜>",
		"‹", "\n```json\n", "›", "\n```")
	mistralMarkers = strings.NewReplacer("⌈", "[TOOL_CALLS]", "¦", "[ARGS]", "№", "[CALL_ID]")
)

const typedSchema = `{"$defs": {"N": {"type": "integer"}, "loop": {"$ref": "#/$defs/loop"}}, "properties": {
	"s": {"type": "string"}, "n": {"$ref": "#/$defs/N"}, "b": {"type": "boolean"}, "l": {"type": "array"}, "e": {"enum": ["1", "2"]},
	"sn": {"type": ["string", "null"]}, "si": {"anyOf": [{"type": "string"}, {"type": "integer"}]}, "any": {"$ref": "#/$defs/loop"}}}`

var formatTools = chat.TemplateOptions{Tools: []chat.Tool{
	{Name: "f", Parameters: json.RawMessage(typedSchema)},
	{Name: "g"},
	{Name: "big", Strict: new(true), Parameters: json.RawMessage(`{"properties": {"si": {"type": ["string", "integer"], "minimum": 10}}}`)},
}}

var formatSuites = map[string]formatSuite{
	"k3": k3Suite, "harmony": harmonySuite,
	"granite": {
		markers: strings.NewReplacer("⌈", "<|tool_call|>"),
		cases: []parseCase{
			{"two calls", `Hi. ⌈[{"name": "f", "arguments": {"a": [1, {}]}}, {"name": "g", "arguments": {}}]`, "", "Hi.", list(`f {"a": [1, {}]}`, "g {}")},
			{"as 3.1 writes", `«[{"arguments": {"a": "é"}, "name": "f"}]`, "", "", list(`f {"a": "é"}`)},
			{"labelled", `«[{"name": "f", "arguments": {}, "label": "$var1"}]`, "", "", list("f {}")},
			{"indented", "⌈\n[\n  {\n\"name\": \"f\"}\n ,\n{\"name\": \"g\"}\n]\nDone.", "", "Done.", list("f {}", "g {}")},
			{"no list", `⌈{"name": "f"} so`, "", "so", list("f {}")},
			{"a list without a marker", `[{"name": "f"}]`, "", `[{"name": "f"}]`, nil},
			{"mentions", `⌈ a ⌈[] «[1] ⌈[{}] ⌈`, "", `⌈ a ⌈[] «[1] ⌈[{}] ⌈`, nil},
			{"markers in strings", `⌈[{"name": "f", "arguments": {"⌈": "}}]«[{"}}]`, "", "", list(`f {"⌈": "}}]«[{"}`)},
			{"an item that is no call", `⌈[{"name": "f"}, {"a": 1}]`, "", `, {"a": 1}]`, list("f {}")},
			{"no closing quote", `⌈[{"name": "f", "arguments": {"a": "b}}]⌈[{"name": "g"}]`, "", "", list(`f {"a": "b}}]`, "g {}")},
			{"cut in arguments", `⌈[{"name": "f", "arguments": {"a": "<|tool`, "", "", list(`f {"a": "<|tool`)},
			{"a draft", `⟨a ⌈[{"name": "f", "arguments": ["⟩"]}, {"name": "g"}] no⟩b`, `a ⌈[{"name": "f", "arguments": ["⟩"]}, {"name": "g"}] no`, "b", nil},
		},
		inString: `⌈[{"name": "f", "arguments": {"s": "`,
		parts:    `§ ⌈ [ { "name" : " § " , "arguments" : { "§": " § " } } , { "arguments": [§] , "name":"§" } ] §`,
		repeats:  [][2]string{{"⌈[", `{"name": "f"},`}, {"⌈", " "}, {"", "⌈[{"}, {`⌈[{"name": "f"}`, " "}},
	},
	"llama": {
		markers: strings.NewReplacer("⌈", "<|python_tag|>"),
		cases: []parseCase{
			{"a call", `{"name": "f", "parameters": {"a": "⌈é"}}`, "", "", list(`f {"a": "⌈é"}`)},
			{"with its type", " {\n\"type\": \"function\", \"name\":\"g\" , \"arguments\": {}}", "", "", list("g {}")},
			{"after the marker", `So: ⌈{"name": "other", "parameters": {}}; {"name": "f"}`, "", "So:", list("other {}", "f {}")},
			{"JSON with another name", `{"name": "Ann", "parameters": {}}`, "", `{"name": "Ann", "parameters": {}}`, nil},
			{"JSON with other keys", ` {"name": "f", "age": 3, "parameters": {}}`, "", ` {"name": "f", "age": 3, "parameters": {}}`, nil},
			{"JSON with only a name", `{"name": "f"}`, "", `{"name": "f"}`, nil},
			{"a call within text", `Say {"name": "f", "parameters": {}}`, "", `Say {"name": "f", "parameters": {}}`, nil},
			{"code", "⌈print({})", "", "⌈print({})", nil},
			{"cut in the head", `{"name": "f", "param`, "", `{"name": "f", "param`, nil},
			{"text after a call", "{\"name\": \"f\", \"parameters\": {}}\nDone.", "", "Done.", list("f {}")},
			{"after reasoning", "⟨a⟩\n\n{\"name\": \"f\", \"parameters\": {}}", "a", "", list("f {}")},
		},
		inString: `{"name": "f", "parameters": {"s": "`,
		parts:    `{ "type": "function" , "name" : "f" , "parameters" : { "§": " § " } } § ⌈ { "name":"§", "type": "§" } §`,
		repeats:  [][2]string{{"{", " "}, {"", "⌈{"}, {"⌈", `{"name": "f"};`}},
	},
	"deepseek": {
		markers: deepSeekMarkers,
		cases: []parseCase{
			{"two calls", "Hi.⟦⌈function¦f‹{\"a\": \"é\"}›⌉\n⌈function¦mcp:a b‹{}›⌉⟧", "", "Hi.", list(`f {"a": "é"}`, "mcp:a b {}")},
			{"markers in strings", "⟦⌈function¦f‹{\"⌉\": \"}```⌉⟧¦⌈\"}›⌉⟧ b", "", "b", list("f {\"⌉\": \"}```⌉⟧¦⌈\"}")},
			{"no fence", `⟦⌈function¦f{}⌉⟧`, "", "", list("f {}")},
			{"no arguments", `⟦⌈function¦f⌉⟧`, "", "", list("f {}")},
			{"no section", `⌈function¦f‹{}›⌉`, "", "", list("f {}")},
			{"no end markers", `⟦⌈function¦f‹{}›⌈function¦g‹{}›`, "", "", list("f {}", "g {}")},
			{"text after arguments", `⟦⌈function¦f‹{}} oops›⌉⟧`, "", "} oops›⌉⟧", list("f {}")},
			{"no name", `⟦⌈function¦‹{}›⌉⟧`, "", `⟦⌈function¦‹{}›⌉⟧`, nil},
			{"mentions", "Use ⟦ or ⌈ and ¦, ⌉ {a} ⟧", "", "Use ⟦ or ⌈ and ¦, ⌉ {a} ⟧", nil},
			{"cut in arguments", `⟦⌈function¦f‹{"a": "b`, "", "", list(`f {"a": "b`)},
			{"a draft", "⟨⟦⌈function¦f‹{}›⌉⟧ no⟩\n\n⟦⌈function¦g‹{}›⌉⟧", "⟦⌈function¦f‹{}›⌉⟧ no", "", list("g {}")},
			{"reasoning left open", "⟨a⟦⌈function¦f‹{}›⌉⟧", "a", "", list("f {}")},
		},
		inString: `⟦⌈function¦f‹{"s": "`,
		parts:    `§ ⟦ ⌈ function ¦ § ‹ { "§": " § " } › ⌉ · ⌈ function ¦ § ‹ { "§": [§] } › ⌉ ⟧ §`,
		repeats:  [][2]string{{"", "⟦⌈"}, {"⟦", " "}, {"", "⌈function¦f{}⌉"}, {"⌈function¦f{}", "`"}, {"⌈", "¦"}},
	},
	"deepseek31": {
		markers: deepSeekMarkers,
		cases: []parseCase{
			{"two calls", `Hi.⟦⌈f¦{"a": "⌉"}⌉⌈function¦{}⌉⟧`, "", "Hi.", list(`f {"a": "⌉"}`, "function {}")},
			{"no separator", `⟦⌈f{}⌉⟧`, "", `⟦⌈f{}⌉⟧`, nil},
			{"no closing quote", `⟦⌈f¦{"a": "b}⌉⌈g¦{"c": 1}⌉⟧`, "", "", list(`f {"a": "b}`, `g {"c": 1}`)},
		},
		inString: `⟦⌈f¦{"s": "`,
		parts:    `§ ⟦ ⌈ § ¦ { "§": " § " } ⌉ ⌈ § ¦ { "§": [§] } ⌉ ⟧ §`,
	},
	"mistral": {
		markers: mistralMarkers,
		cases: []parseCase{
			{"two calls", `⌈ [{"name": "f", "arguments": {"id": "⌈"}, "id": "abcDEF123"}, {"name": "g", "arguments": {}}]`, "", "", list(`f {"id": "⌈"}`, "g {}")},
			{"an id of another form", `⌈[{"name": "f", "arguments": {}, "id": "?"}]`, "", `"id": "?"`, list("f {}")},
		},
		inString: `⌈[{"name": "f", "arguments": {"s": "`,
		parts:    `§ ⌈ [ { "name" : "§" , "arguments" : { "§": " § " } , "id" : "§" } ] §`,
	},
	"mistral_args": {
		markers: mistralMarkers,
		cases: []parseCase{
			{"two calls", `Hi.⌈f¦{"a": "⌈g¦№"}⌈g№abcDEF123¦{} b`, "", "Hi.b", list(`f {"a": "⌈g¦№"}`, "g {}")},
			{"no marker for arguments", `⌈f{"a": 1}`, "", "", list(`f {"a": 1}`)},
			{"no name", `⌈¦{"a": 1} ¦ №`, "", `⌈¦{"a": 1} ¦ №`, nil},
			{"cut in the head", `⌈f¦`, "", `⌈f¦`, nil},
		},
		inString: `⌈f¦{"s": "`,
		parts:    `§ ⌈ § ¦ { "§": " § " } ⌈ § № § ¦ { "§": [§] } §`,
		repeats:  [][2]string{{"", "⌈"}, {"", "⌈f¦{}"}, {"⌈f", "№"}},
	},
	"xml": {
		markers: strings.NewReplacer("⟦", "<tool_call>\n<function=", "⟧", "</function>\n</tool_call>", "⌈", "<parameter=", "¦", ">\n", "⌉", "\n</parameter>\n"),
		cases: []parseCase{
			{"two calls", "Hi.\n\n⟦f¦⌈s¦é \"a\"\n\tb\n⌉⌈l¦[1, \"⟧\"]⌉⟧\n⟦g¦⟧", "", "Hi.", list(`f {"s": "é \"a\"\n\tb\n", "l": [1, "⟧"]}`, "g {}")},
			{"strings that look like more", "⟦f¦⌈s¦007⌉⌈e¦1⌉⌈sn¦12⌉⌈si¦1.5⌉⌈x¦1 ⌉⟧", "", "", list(`f {"s": "007", "e": "1", "sn": "12", "si": "1.5", "x": "1 "}`)},
			{"other types", "⟦f¦⌈n¦-7⌉⌈b¦true⌉⌈sn¦null⌉⌈si¦12⌉⟧", "", "", list(`f {"n": -7, "b": true, "sn": null, "si": 12}`)},
			{"Python's words", "⟦f¦⌈b¦False⌉⌈sn¦None⌉⌈s¦True⌉⟧", "", "", list(`f {"b": false, "sn": null, "s": "True"}`)},
			{"no type", "⟦f¦⌈any¦{}⌉⌈x¦12⌉⌈y¦12 a⌉⌈z¦\"q\"⌉⟧", "", "", list(`f {"any": {}, "x": 12, "y": "12 a", "z": "\"q\""}`)},
			{"the wrong type", "⟦f¦⌈n¦many⌉⟧", "", "", list(`f {"n": "many"}`)},
			{"a strict schema decides", "⟦big¦⌈si¦5⌉⟧⟦big¦⌈si¦50⌉⟧", "", "", list(`big {"si": "5"}`, `big {"si": 50}`)},
			{"empty strings", "⟦f¦⌈s¦⌉⌈sn>⌉⌈si¦\n⌉⟧", "", "", list(`f {"s": "", "sn": "", "si": "\n"}`)},
			{"markers in strings", "⟦f¦⌈s¦«⌈a>b</parameter>\n </parameter></function>»⟩⌉⟧", "", "", list(`f {"s": "«⌈a>b</parameter>\n </parameter></function>»⟩"}`)},
			{"on one line", "«<function=f>⌈s>a</parameter>⌈n>1</parameter></function>» b", "", "b", list(`f {"s": "a", "n": 1}`)},
			{"no first line", "<function=g¦⟧<function=other¦⟧", "", "<function=other¦⟧", list("g {}")},
			{"no end of the function", "⟦f¦⌈n¦1⌉»", "", "", list(`f {"n": 1}`)},
			{"stray text", "⟦f¦so ⌈n¦1⌉⌈b\n⟧", "", "so⌈b", list(`f {"n": 1}`)},
			{"mentions", "« a ⟦\n ⌈s> ⌉ ⟧ «", "", "« a ⟦\n ⌈s> ⌉ ⟧ «", nil},
			{"cut in a string", "⟦f¦⌈s¦a</param", "", "", list(`f {"s": "a</param`)},
			{"cut in a number", "⟦f¦⌈n¦12", "", "", list(`f {"n": 12`)},
			{"a draft", "⟨⟦f¦⌈n¦1⌉⟧ no⟩⟦g¦⟧", "⟦f¦⌈n¦1⌉⟧ no", "", list("g {}")},
		},
		inString: "⟦f¦⌈s¦a",
		parts:    `§ « · <function= § ¦ ⌈ § ¦ § ⌉ ⌈ n ¦ § ⌉ </function> · » ⟦ f ¦ ⌈ l ¦ [§] ⌉ ⟧ §`,
		repeats:  [][2]string{{"⟦f¦⌈n¦", "1"}, {"⟦f¦", "⌈n¦1⌉"}, {"", "⟦f¦⟧"}, {"⟦f¦", "⌈"}, {"⟦f¦⌈s¦", "\n"}, {"«", " "}, {"⟦f¦⌈l¦", "[1]"}},
	},
}

// loadSuite returns a format whose markers are tokens, and one whose markers are spelled. Both may reason.
func loadSuite(t testing.TB, name string) (formats []format) {
	if folder := sectionFolders[name]; folder != nil {
		return []format{loadFormat(t, folder(t), formatTools, false)}
	}
	for _, family := range []string{"formats", "smollm2"} {
		f := loadFormat(t, chattest.WithFormat(t, family, name), formatTools, family == "smollm2")
		f.syntax.Reasons = true
		formats = append(formats, f)
	}
	return formats
}

func eachSuite(t *testing.T, check func(t *testing.T, suite formatSuite, f format)) {
	for name, suite := range formatSuites {
		t.Run(name, func(t *testing.T) {
			for _, f := range loadSuite(t, name) {
				check(t, suite, f)
			}
		})
	}
}

func TestEachFormatGivesOneAnswerHoweverItIsSplit(t *testing.T) {
	eachSuite(t, func(t *testing.T, suite formatSuite, f format) {
		long := suite.markers.Replace
		for _, c := range suite.cases {
			want := parseCase{c.name, c.stream, long(c.reasoning), long(c.content), nil}
			for _, call := range c.calls {
				want.calls = append(want.calls, long(call))
			}
			for _, n := range []int{1, 2, 3, 5, 11, 1 << 30} {
				want.check(t, f.parseCut(t, long(c.stream), func(at int) bool { return at%n == 0 }))
			}
			if effort.Exhaustive() {
				f.parseEverySplit(t, long(c.stream))
			}
		}
	})
}

func TestEachFormatStreamsItsStrings(t *testing.T) {
	eachSuite(t, func(t *testing.T, suite formatSuite, f format) {
		_, _, arguments := f.sentSoFar(suite.markers.Replace(suite.inString) + "12")
		assert.Regexp(t, `^\{"s": "a?12$`, arguments)
		_, content, _ := f.sentSoFar(suite.markers.Replace(suite.inContent) + `{"name": "A`)
		assert.Equal(t, `{"name": "A`, content)
	})
}

func TestEachFormatLosesNoTextOfDamagedCalls(t *testing.T) {
	eachSuite(t, func(t *testing.T, suite formatSuite, f format) {
		parts := strings.Fields(suite.parts)
		for missing := range len(parts) + 1 {
			whole := strings.Join(parts[:missing], "") + strings.Join(parts[min(missing+1, len(parts)):], "")
			for end := range whole + " " {
				got := f.parseWhole(t, suite.markers.Replace(strings.ReplaceAll(whole[:end], "·", "\n")))
				require.Equal(t, strings.Count(whole[:end], "§"), strings.Count(got.Text(), "§"), "%q gave %q", whole[:end], got)
			}
		}
	})
}

func TestEachFormatTakesCallsDamagedAtRandom(t *testing.T) {
	streams := effort.Count(40, 4000)
	eachSuite(t, func(t *testing.T, suite formatSuite, f format) {
		parts, random := strings.Fields(suite.parts), rand.New(rand.NewPCG(1, 2))
		strays := append(list("⟨", "⟩", " ", `"`, `\`, "<|im_start|>", strings.Repeat("§", 260)), parts...)
		for range streams {
			stream := ""
			for _, part := range parts {
				if random.IntN(8) == 0 {
					stream += strays[random.IntN(len(strays))]
				}
				if random.IntN(12) > 0 {
					stream += part
				}
			}
			f.checkAnyStream(t, suite.markers.Replace(strings.ReplaceAll(stream, "·", "\n")), random.Uint64())
		}
	})
}

func TestEachFormatIsParsedInLinearTime(t *testing.T) {
	eachSuite(t, func(t *testing.T, suite formatSuite, f format) {
		for _, reply := range append(suite.repeats, [2]string{suite.inString, "}⌈"}) {
			f.checkLinear(t, suite.markers.Replace(reply[0]), suite.markers.Replace(reply[1]), 400)
		}
	})
}

func TestMistralsCallsHaveIDsThatItsTemplateTakes(t *testing.T) {
	m := chattest.LoadModel(t, chattest.WithFormat(t, "formats", "mistral_args"))
	calls := mistralMarkers.Replace("⌈g№abcDEF123¦{}⌈g№abcDEF123¦{}⌈g№takenAAAA¦{}⌈g№short¦{}⌈g¦{}")
	answer := m.Ask(t, formatTools, chattest.Exchange([]string{"takenAAAA"}, "takenAAAA")...).Parse(t, chattest.Encode(t, m.Tokenizer, calls))
	require.Len(t, answer.Calls, 5)
	assert.Equal(t, "abcDEF123", answer.Calls[0].ID)
	seen := map[string]bool{"takenAAAA": true}
	for _, call := range answer.Calls {
		assert.Regexp(t, `^[a-zA-Z0-9]{9}$`, call.ID)
		assert.False(t, seen[call.ID], call.ID)
		seen[call.ID] = true
	}
}

func FuzzFormats(f *testing.F) {
	formats := map[string][]format{}
	for name, suite := range formatSuites {
		formats[name] = loadSuite(f, name)
		for _, c := range suite.cases {
			f.Add(name, strings.ReplaceAll(c.stream, "é", "§"), uint64(0x9e3779b97f4a7c15))
		}
	}
	f.Fuzz(func(t *testing.T, name, stream string, cuts uint64) {
		for _, format := range formats[name] {
			format.checkAnyStream(t, formatSuites[name].markers.Replace(stream), cuts)
		}
	})
}
