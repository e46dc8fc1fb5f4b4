package quant

import (
	"errors"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// A matcher reports whether a rule concerns a module. An error is why that module cannot be read.
type matcher func(module string) (bool, error)

func nameRule(name string, st storage) rule {
	return rule{func(module string) (bool, error) { return module == name, nil }, st}
}

// These bound the patterns that need backtracking. A sound one takes microseconds for a module's name.
const (
	maxPatternBytes = 1 << 16
	// Each match may take usualMatchTime. Time beyond that adds up, and matching fails once it reaches
	// maxMatchDelay.
	usualMatchTime = time.Millisecond
	maxMatchDelay  = 2 * time.Second
)

// patterns compiles the patterns of one scheme, which share a limit on their time.
type patterns struct {
	mu    sync.Mutex
	delay time.Duration
}

// rule matches as Python's re.match does, at the start only.
func (p *patterns) rule(pattern string, st storage) rule {
	matches, err := p.compile(pattern)
	if err != nil {
		return rule{storage: refuse("the pattern %.200q, which cannot be read: %.200v", pattern, err)}
	}
	return rule{matches, st}
}

// compile prefers Go's own engine, whose time is linear.
func (p *patterns) compile(pattern string) (matcher, error) {
	expression, err := fromPython(pattern)
	if err != nil {
		return nil, err
	}
	if _, err := regexp.Compile(expression); err == nil { // alone, since a stray bracket could pair with those added
		if linear, err := regexp.Compile(`\A(?:` + expression + `)`); err == nil {
			return func(module string) (bool, error) { return linear.MatchString(module), nil }, nil
		}
	}
	if len(expression) > maxPatternBytes {
		return nil, errors.New("it is too long")
	}
	var backtracking *regexp2.Regexp
	// The line's end closes a comment that a verbose pattern may end in.
	for _, text := range []string{expression, `\A(?:` + expression + "(?x)\n)"} {
		if backtracking, err = regexp2.Compile(text, regexp2.RE2, regexp2.OptionMaintainCaptureOrder()); err != nil {
			return nil, err
		}
	}
	backtracking.MatchTimeout = maxMatchDelay
	return func(module string) (bool, error) {
		if matched, inTime := p.match(backtracking, module); inTime {
			return matched, nil
		}
		return false, unsupported("the pattern %.200q, which takes too long to match", pattern)
	}, nil
}

// match fails at once when the time is used up, so that the other modules do not wait too.
func (p *patterns) match(expression *regexp2.Regexp, module string) (matched, inTime bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.delay >= maxMatchDelay {
		return false, false
	}
	start := time.Now()
	matched, err := expression.MatchString(module)
	if p.delay = max(p.delay+time.Since(start)-usualMatchTime, 0); err != nil {
		p.delay = maxMatchDelay
	}
	return matched, err == nil
}

var (
	// pythonToken finds what Python may read differently: an escape, a set, a repeat with no lower bound, or flags.
	pythonToken = regexp.MustCompile(`(?s)` + pythonEscape + `|\[\^?\]?(?:` + posixClass + `|\\.|[^\]\\])*\]|\{,\d*\}|\(\?[aiumsx]+[-:)]`)
	setToken    = regexp.MustCompile(`(?s)` + pythonEscape + `|` + posixClass + `|\[`)
)

const (
	pythonEscape = `\\(?:u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`
	// Python has no such classes, but GPTQModel reads its patterns with PCRE, which is otherwise alike.
	posixClass = `\[:[a-z]+:\]`
)

// fromPython respells a regular expression for both engines.
func fromPython(pattern string) (expression string, err error) {
	respell := func(token string) string {
		switch {
		case token == `\Z`:
			return `\z`
		case token == `\N`:
			err = errors.New(`it names a character with \N`)
		case token == `\<`, token == `\'`: // which regexp2 may take for a reference to a group
			return token[1:]
		case token[0] == '\\' && len(token) > len(`\u`) && (token[1] == 'u' || token[1] == 'U'):
			return `\x{` + token[2:] + `}`
		case token == "[":
			return `\[`
		case token[0] == '{':
			return "{0" + token[1:]
		case token[0] == '(': // Modules have ASCII names, so the flags for ASCII and Unicode change nothing.
			if token = strings.NewReplacer("a", "", "u", "").Replace(token); token == "(?)" {
				return ""
			}
		}
		return token
	}
	expression = pythonToken.ReplaceAllStringFunc(pattern, func(token string) string {
		if token[0] == '[' {
			return "[" + setToken.ReplaceAllStringFunc(token[1:], respell)
		}
		return respell(token)
	})
	return expression, err
}

var globToken = regexp.MustCompile(`(?s)\[(?:!\][^\]]*|![^\]]+|\][^\]]*|[^!\]][^\]]*)\]|.`)

// fromGlob returns the Python expression that matches what Python's fnmatch does.
func fromGlob(glob string) string {
	return globToken.ReplaceAllStringFunc(glob, func(token string) string {
		switch {
		case token == "*":
			return ".*"
		case token == "?":
			return "."
		case token[0] != '[' || token == "[":
			return regexp.QuoteMeta(token)
		}
		members, negated := strings.CutPrefix(token[1:len(token)-1], "!")
		if members = regexp.QuoteMeta(members); negated {
			return "[^" + members + "]"
		}
		return "[" + members + "]"
	}) + `\Z`
}
