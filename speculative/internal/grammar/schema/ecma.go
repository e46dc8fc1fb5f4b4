package schema

import (
	"cmp"
	"errors"
	"fmt"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// A class is a set of characters, as pairs of a first and a last.
type class []rune

var (
	digitClass = class{'0', '9'}
	wordClass  = class{'0', '9', 'A', 'Z', '_', '_', 'a', 'z'}
	dotClass   = class{'\n', '\n', '\r', '\r', 0x2028, 0x2029}.complement()
	spaceClass = append(tableClass(unicode.Zs), '\t', '\r', 0x2028, 0x2029, 0xfeff, 0xfeff)
)

func (c class) complement() (others class) {
	var next rune
	for _, r := range expr.NewClass(c...) {
		if r.First > next {
			others = append(others, next, r.First-1)
		}
		next = r.Last + 1
	}
	if next <= unicode.MaxRune {
		others = append(others, next, unicode.MaxRune)
	}
	return others
}

func tableClass(table *unicode.RangeTable) (c class) {
	add := func(lo, hi, stride rune) {
		if stride == 1 {
			c = append(c, lo, hi)
			return
		}
		for r := lo; r <= hi; r += stride {
			c = append(c, r, r)
		}
	}
	for _, r := range table.R16 {
		add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
	}
	for _, r := range table.R32 {
		add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
	}
	return c
}

// A syntax tree has no lookahead, so that is kept as a capture with one of these names.
const ahead, notAhead = "=", "!"

func compound(op syntax.Op, parts ...*syntax.Regexp) *syntax.Regexp {
	if len(parts) == 1 {
		return parts[0]
	}
	return &syntax.Regexp{Op: op, Sub: parts}
}

// A patternParser reads ECMA-262, which package syntax cannot: it lacks lookahead and \u, and gives
// \s and the dot other meanings. The syntax is that of the flag u, but punctuation is literal where
// Annex B has it so. The parser stops at its first error, by emptying rest.
type patternParser struct {
	rest      string
	depth     int
	size      int // terms and ranges so far
	lookahead bool
	err       error
}

func (p *patternParser) parse() *syntax.Regexp {
	tree := p.either()
	if p.rest != "" {
		p.fail("a ) has no (")
	}
	return tree
}

func (p *patternParser) grow(size int) {
	if p.size += size; p.size > maxPattern {
		p.fail(fmt.Sprintf("it has more than %d terms and ranges of characters", maxPattern))
	}
}

func (p *patternParser) fail(reason string) {
	if p.err == nil {
		p.err = errors.New(reason)
	}
	p.rest = ""
}

func (p *patternParser) take(prefix string) (ok bool) {
	p.rest, ok = strings.CutPrefix(p.rest, prefix)
	return ok
}

func (p *patternParser) next() rune {
	r, size := utf8.DecodeRuneInString(p.rest)
	if size == 0 {
		p.fail("it ends too soon")
	}
	p.rest = p.rest[size:]
	return r
}

func (p *patternParser) either() *syntax.Regexp {
	var branches []*syntax.Regexp
	for more := true; more; more = p.take("|") {
		var parts []*syntax.Regexp
		for p.rest != "" && p.rest[0] != '|' && p.rest[0] != ')' {
			parts = append(parts, p.term())
		}
		branches = append(branches, compound(syntax.OpConcat, parts...))
	}
	return compound(syntax.OpAlternate, branches...)
}

func (p *patternParser) term() *syntax.Regexp {
	if _, _, ok := p.quantifier(); ok {
		p.fail("a quantifier has nothing to repeat")
	}
	p.grow(1)
	atom := p.atom()
	least, most, ok := p.quantifier()
	if !ok {
		return atom
	}
	p.take("?") // Laziness does not change which strings match.
	return &syntax.Regexp{Op: syntax.OpRepeat, Sub: []*syntax.Regexp{atom}, Min: least, Max: most}
}

func (p *patternParser) quantifier() (least, most int, ok bool) {
	switch {
	case p.take("*"):
		return 0, -1, true
	case p.take("+"):
		return 1, -1, true
	case p.take("?"):
		return 0, 1, true
	case !strings.HasPrefix(p.rest, "{"):
		return 0, 0, false
	}
	rest := strings.TrimLeft(p.rest[1:], "0123456789,")
	low, high, ranged := strings.Cut(p.rest[1:len(p.rest)-len(rest)], ",")
	if !strings.HasPrefix(rest, "}") || low == "" && high == "" {
		return 0, 0, false
	}
	p.rest = rest[1:]
	count := func(digits string) int {
		n, err := strconv.Atoi(digits)
		if err != nil || n > unbounded {
			p.fail("a quantifier has a bad count")
		}
		return n
	}
	switch least = count(low); {
	case !ranged:
		return least, least, true
	case high == "":
		return least, -1, true
	}
	if most = count(high); most < least {
		p.fail("a quantifier's counts are out of order")
	}
	return least, most, true
}

func (p *patternParser) atom() *syntax.Regexp {
	var c class
	switch r := p.next(); r {
	case '^':
		return compound(syntax.OpBeginText)
	case '$':
		return compound(syntax.OpEndText)
	case '(':
		return p.group()
	case '.':
		c = dotClass
	case '[':
		c = p.brackets()
	case '\\':
		c, _ = p.escape()
	default:
		c = class{r, r}
	}
	return &syntax.Regexp{Op: syntax.OpCharClass, Rune: c}
}

func (p *patternParser) group() *syntax.Regexp {
	var look string
	switch {
	case p.take("?:"):
	case p.take("?="):
		look = ahead
	case p.take("?!"):
		look = notAhead
	case p.take("?<=") || p.take("?<!"):
		p.fail("it has a lookbehind")
	case p.take("?<") || p.take("?P<"):
		_, p.rest, _ = strings.Cut(p.rest, ">")
	case p.take("?"):
		p.fail("it has a group with flags")
	}
	if p.depth++; p.depth > maxNesting {
		p.fail(fmt.Sprintf("it nests more than %d groups", maxNesting))
	}
	inner := p.either()
	p.depth--
	if !p.take(")") {
		p.fail("a ( has no )")
	}
	if look == "" {
		return inner
	}
	p.lookahead = true
	return &syntax.Regexp{Op: syntax.OpCapture, Name: look, Sub: []*syntax.Regexp{inner}}
}

func (p *patternParser) brackets() (c class) {
	negated := p.take("^")
	for p.err == nil && !p.take("]") {
		if name, ok := strings.CutPrefix(p.rest, "[:"); ok && strings.HasPrefix(strings.TrimLeftFunc(name, unicode.IsLower), ":]") {
			p.fail("it has a POSIX class")
		}
		low, lowIsOne := p.classAtom()
		if !strings.HasPrefix(p.rest, "-]") && p.take("-") {
			switch high, highIsOne := p.classAtom(); {
			case !lowIsOne || !highIsOne:
				c = append(append(c, high...), '-', '-')
			case high[0] < low[0]:
				p.fail("a range is out of order")
			default:
				low[1] = high[0]
			}
		}
		c = append(c, low...)
		p.grow(1)
	}
	if negated {
		return c.complement()
	}
	return c
}

// classAtom also reports whether the atom is one character, and so can bound a range.
func (p *patternParser) classAtom() (c class, single bool) {
	switch {
	case p.take(`\b`):
		return class{'\b', '\b'}, true
	case p.take(`\`):
		return p.escape()
	}
	r := p.next()
	return class{r, r}, true
}

func (p *patternParser) escape() (c class, single bool) {
	r := p.next()
	switch r {
	case 'd', 'D':
		c = digitClass
	case 'w', 'W':
		c = wordClass
	case 's', 'S':
		c = spaceClass
	case 'p', 'P':
		c = p.property()
	default:
		r = p.character(r)
		return class{r, r}, true
	}
	if unicode.IsUpper(r) {
		c = c.complement()
	}
	p.grow(len(c) / 2)
	return c, false
}

// character returns what the escape that starts with r stands for.
func (p *patternParser) character(r rune) rune {
	if i := strings.IndexRune("tnvfr", r); i >= 0 {
		return '\t' + rune(i)
	}
	following, _ := utf8.DecodeRuneInString(p.rest)
	switch {
	case r == '0' && !unicode.IsDigit(following):
		return 0
	case r == 'c' && following < utf8.RuneSelf && unicode.IsLetter(following):
		return p.next() % 32
	case r == 'x':
		return p.hex(2)
	case r == 'u' && p.take("{"):
		r = p.hex(strings.IndexByte(p.rest, '}'))
		p.take("}")
	case r == 'u':
		if r = p.hex(4); utf16.IsSurrogate(r) {
			low := *p
			if low.take(`\u`) {
				if pair := utf16.DecodeRune(r, low.hex(4)); pair != unicode.ReplacementChar {
					r, *p = pair, low
				}
			}
		}
	case r == 'b' || r == 'B':
		p.fail("it has a word boundary")
	case r == 'k' || '0' <= r && r <= '9':
		p.fail("it has a backreference or an octal escape")
	case r < utf8.RuneSelf && unicode.IsLetter(r):
		p.fail(fmt.Sprintf(`ECMA-262 has no escape \%c`, r))
	}
	return r
}

func (p *patternParser) hex(digits int) rune {
	if digits >= 0 && digits <= len(p.rest) {
		if n, err := strconv.ParseUint(p.rest[:digits], 16, 32); err == nil && n <= unicode.MaxRune {
			p.rest = p.rest[digits:]
			return rune(n)
		}
	}
	p.fail("an escape has bad hexadecimal digits")
	return 0
}

func (p *patternParser) property() class {
	braced := p.take("{")
	name, rest, closed := strings.Cut(p.rest, "}")
	p.rest = rest
	var table *unicode.RangeTable
	switch key, value, keyed := strings.Cut(name, "="); {
	case !keyed:
		table = cmp.Or(unicode.Categories[cmp.Or(unicode.CategoryAliases[name], name)], unicode.Properties[name])
	case key == "gc" || key == "General_Category":
		table = unicode.Categories[cmp.Or(unicode.CategoryAliases[value], value)]
	case key == "sc" || key == "Script":
		table = unicode.Scripts[value]
	}
	if !braced || !closed || table == nil {
		p.fail(fmt.Sprintf("the Unicode property %q is not known", brief(name)))
		return nil
	}
	return tableClass(table)
}
