package parser

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

// kimiNames finds the tool that an id stands for. Kimi copies the form of the ids in its history, so it writes
// mangled ids once a client or a proxy has mangled them.
//
//   - functions.weather:0 calls that name, declared or not. Only its case is corrected to a declared tool's.
//   - functions_weather_1, call_weather_0 and the like call the declared tool whose name is between the prefix and
//     the number.
//   - An id without a name, such as call_3 or a UUID, calls the only declared tool whose properties and required
//     keys fit the arguments. The call goes out once those are complete. If no single tool fits, it is content.
//   - Any other word calls an undeclared tool of that name, if it ends in :N or its arguments are a JSON object.
//
// An exact spelling wins over another case or other separators, and then the longest name wins. Of two tools that
// match equally well, neither is chosen.
type kimiNames struct {
	tools []message.Tool
	// maxID is the length at which text is no longer taken for an id.
	maxID int
	// signatures are those of tools, read at the first id that has no name.
	signatures []signature
}

const (
	idSeparators = "_.:/# -"
	idSeparator  = "[" + idSeparators + "]"
	// maxIDAffixes is room for a prefix and a number, or for the name of an undeclared tool.
	maxIDAffixes = 128
)

var (
	idPrefix = regexp.MustCompile(`^(?i:functions?|(?:tool_?call|tool|call)` + idSeparator + `)` + idSeparator + `*`)
	// idNumber may follow the name. After a colon, models sometimes put a word.
	idNumber   = regexp.MustCompile(`^(?:` + idSeparator + `*\d*| ?: ?[\w-]*)$`)
	numberedID = regexp.MustCompile(`^(?:functions\. ?)?(.+?) ?: ?\d+$`)
	// namelessID is a counter or a random id, such as 3, call_3, toolu_01A09q90qw90lq917835 or a UUID.
	namelessID = regexp.MustCompile(`^(?i:functions?|tool_?call|toolu?|call|chatcmpl-tool)?` + idSeparator + `*` +
		`(?:\d*|[[:xdigit:]-]{8,})$|^(?:toolu|call)_[[:alnum:]]*\d[[:alnum:]]{12,}$`)
)

func newKimiNames(tools []message.Tool) kimiNames {
	longest := 0
	for _, tool := range tools {
		longest = max(longest, len(tool.Name))
	}
	return kimiNames{tools: tools, maxID: longest + maxIDAffixes}
}

// continues reports whether an id may go on with char, after white space if spaced. An id is one word, so prose is
// soon rejected.
func (n *kimiNames) continues(id string, spaced bool, char rune) bool {
	if len(id) >= n.maxID || spaced && char != ':' && !strings.HasSuffix(id, ":") && id != kimiIDPrefix && !n.uses(' ') {
		return false
	}
	return !isSeparator(char) || strings.ContainsRune(idSeparators, char) || n.uses(char)
}

func (n *kimiNames) uses(char rune) bool {
	return slices.ContainsFunc(n.tools, func(tool message.Tool) bool { return strings.ContainsRune(tool.Name, char) })
}

// byID returns the declared tool that id names, or else the name in an id of the form NAME:N.
func (n *kimiNames) byID(id string) (name string, found bool) {
	if match := numberedID.FindStringSubmatch(id); match != nil && !namelessID.MatchString(id) {
		name = match[1]
	}
	for _, matches := range matchers(id, name) {
		if tool, count := n.longest(matches); count == 1 {
			return tool, true
		} else if count > 1 {
			break
		}
	}
	return name, name != ""
}

// matchers returns the ways in which id may name a tool, the surest first. A well-formed id says
// exactly where its name is, so only the case of that may differ.
func matchers(id, name string) []func(tool string) bool {
	if name != "" && isKimiID(id, name) {
		return []func(string) bool{
			func(tool string) bool { return tool == name },
			func(tool string) bool { return tool == kimiIDPrefix+name },
			func(tool string) bool { return strings.EqualFold(tool, name) },
		}
	}
	var all []func(string) bool
	bare := id[len(idPrefix.FindString(id)):]
	for _, cut := range []func(id, name string) (string, bool){strings.CutPrefix, cutFolded, cutLoosely} {
		all = append(all, func(tool string) bool {
			return slices.ContainsFunc([]string{id, bare}, func(id string) bool {
				rest, found := cut(id, tool)
				return found && idNumber.MatchString(rest)
			})
		})
	}
	return all
}

// longest returns a longest name that matches, and how many there are of that length.
func (n *kimiNames) longest(matches func(tool string) bool) (name string, count int) {
	length := 0
	for _, tool := range n.tools {
		if tool.Name == name || !matches(tool.Name) {
			continue
		}
		// Separators do not count, since an id may have lost them.
		if own := len(alphanumeric(tool.Name)); count == 0 || own > length {
			name, length, count = tool.Name, own, 1
		} else if own == length {
			count++
		}
	}
	return name, count
}

// cutFolded is [strings.CutPrefix] in either case.
func cutFolded(id, name string) (rest string, found bool) {
	return strings.CutPrefix(strings.ToLower(id), strings.ToLower(name))
}

// cutLoosely is cutFolded for an id in which the name's separators were changed or removed.
func cutLoosely(id, name string) (rest string, found bool) {
	rest = strings.ToLower(id)
	for _, char := range strings.ToLower(alphanumeric(name)) {
		if rest, found = strings.CutPrefix(strings.TrimLeftFunc(rest, isSeparator), string(char)); !found {
			break
		}
	}
	return rest, found
}

func isSeparator(char rune) bool { return !unicode.IsLetter(char) && !unicode.IsDigit(char) }

func alphanumeric(text string) string {
	return strings.Join(strings.FieldsFunc(text, isSeparator), "")
}

// byArguments names a call that byID cannot, or returns nothing if it is no call. An id without a
// name stands for the only tool that takes these arguments, and any other for an undeclared tool.
func (n *kimiNames) byArguments(id string, arguments []byte) string {
	var members map[string]json.RawMessage
	if json.Unmarshal(arguments, &members) != nil {
		return ""
	}
	if !namelessID.MatchString(id) {
		return strings.TrimPrefix(id, kimiIDPrefix)
	}
	for _, tool := range n.tools[len(n.signatures):] {
		n.signatures = append(n.signatures, readSignature(tool))
	}
	name := ""
	for i, tool := range n.tools {
		if tool.Name == name || !n.signatures[i].takes(members) {
			continue
		}
		if name != "" {
			return ""
		}
		name = tool.Name
	}
	return name
}
