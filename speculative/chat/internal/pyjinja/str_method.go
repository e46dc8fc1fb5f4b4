package pyjinja

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

func (r *run) callStr(s str, name string, a arguments) value {
	switch name {
	case "strip", "lstrip", "rstrip":
		return s.strip(a.bind(name, "", nil)[0], name != "rstrip", name != "lstrip")
	case "split", "rsplit":
		p := a.bind(name, "sep", nil, "maxsplit", -1)
		return s.split(p[0], asInt(p[1]), name == "rsplit")
	case "splitlines":
		return s.lines(truth(a.bind(name, "keepends", false)[0]))
	case "startswith", "endswith", "find", "rfind", "index", "rindex", "count":
		p := a.bind(name, "", required{}, "", nil, "", nil)
		return s.search(name, p[0], p[1], p[2])
	case "upper", "lower", "capitalize", "title":
		a.bind(name)
		return s.recase(name)
	case "isspace", "isalpha", "isascii", "isdecimal", "isdigit", "islower", "isupper":
		a.bind(name)
		return classify(s.text, name)
	}
	if s.safe {
		return refuse("the method %s of a safe string", name)
	}
	switch name {
	case "replace":
		p := a.bind(name, "", required{}, "", required{}, "", -1)
		return r.replace(s, asStr(p[0]), asStr(p[1]), asInt(p[2]))
	case "join":
		return join(s, collect(a.only(name)))
	case "format":
		return r.braceFormat(s, a)
	case "removeprefix":
		return s.cut(len(s.text)-len(strings.TrimPrefix(s.text, asStr(a.only(name)).text)), len(s.text))
	case "removesuffix":
		return s.cut(0, len(strings.TrimSuffix(s.text, asStr(a.only(name)).text)))
	case "partition", "rpartition":
		return s.partition(asStr(a.only(name)), name == "rpartition")
	}
	return refuse("the method %s of a string", name)
}

// strip removes white space, or the characters of chars.
func (s str) strip(chars value, left, right bool) str {
	unwanted := isSpace
	if chars != nil {
		set := asStr(chars).text
		unwanted = func(char rune) bool { return strings.ContainsRune(set, char) }
	}
	from, to := 0, len(s.text)
	if right {
		to = len(strings.TrimRightFunc(s.text, unwanted))
	}
	if left {
		from = to - len(strings.TrimLeftFunc(s.text[:to], unwanted))
	}
	return s.cut(from, to)
}

// split cuts at most so many times, unless that is negative. Without a separator it cuts at runs of white space.
func (s str) split(separator value, most int, fromRight bool) (parts list) {
	if separator != nil && asStr(separator).text == "" {
		fail("the separator is empty")
	}
	for {
		if separator == nil {
			if s = s.strip(nil, !fromRight, fromRight); s.text == "" {
				break
			}
		}
		from, to := s.findSeparator(separator, fromRight)
		if from < 0 || len(parts) == most {
			parts = parts.with(s)
			break
		}
		part, rest := s.cut(0, from), s.cut(to, len(s.text))
		if fromRight {
			part, rest = rest, part
		}
		parts, s = parts.with(part), rest
	}
	if fromRight {
		slices.Reverse(parts)
	}
	return parts
}

// findSeparator returns the offsets of the first or last separator, or -1.
func (s str) findSeparator(separator value, last bool) (from, to int) {
	if separator == nil {
		find := strings.IndexFunc
		if last {
			find = strings.LastIndexFunc
		}
		from = find(s.text, isSpace)
		return from, from + len(s.charAt(max(from, 0)).text)
	}
	find, text := strings.Index, asStr(separator).text
	if last {
		find = strings.LastIndex
	}
	from = find(s.text, text)
	return from, from + len(text)
}

func (s str) partition(separator str, fromRight bool) tuple {
	switch parts := s.split(separator, 1, fromRight); {
	case len(parts) == 2:
		from := len(asStr(parts[0]).text)
		return tuple{parts[0], s.cut(from, from+len(separator.text)).withSafety(separator.safe), parts[1]}
	case fromRight:
		return tuple{str{}, str{}, s}
	}
	return tuple{s, str{}, str{}}
}

func (s str) lines(keepEnds bool) (lines list) {
	for from := 0; from < len(s.text); {
		end, next := len(s.text), len(s.text)
		if at := strings.IndexAny(s.text[from:], "\n\v\f\r\x1c\x1d\x1e\u0085\u2028\u2029"); at >= 0 {
			end = from + at
			if next = end + len(s.charAt(end).text); strings.HasPrefix(s.text[end:], "\r\n") {
				next++
			}
		}
		if keepEnds {
			end = next
		}
		lines, from = lines.with(s.cut(from, end)), next
	}
	return lines
}

// search is any method that looks for a string between two positions.
func (s str) search(name string, wanted, start, stop value) value {
	from, to := s.bounds(start, stop)
	inside := from <= to && (from < len(s.text) || intOr(start, 0) <= length(s))
	text := s.text[from:max(from, to)]
	switch name {
	case "startswith", "endswith":
		choices, ok := wanted.(tuple)
		if !ok {
			choices = tuple{wanted}
		}
		has := strings.HasPrefix
		if name == "endswith" {
			has = strings.HasSuffix
		}
		return slices.ContainsFunc(choices, func(choice value) bool { return has(text, asStr(choice).text) && inside })
	case "count":
		if count := strings.Count(text, asStr(wanted).text); inside {
			return count
		}
		return 0
	}
	if at, _ := plain(text).findSeparator(asStr(wanted), name[0] == 'r'); at >= 0 && inside {
		return utf8.RuneCountInString(s.text[:from+at])
	} else if strings.HasSuffix(name, "index") {
		fail("%s does not find its argument", name)
	}
	return -1
}

// replace does so at most so many times, unless that is negative.
func (r *run) replace(s, old, replacement str, most int) str {
	var b builder
	done := 0
	for from := 0; most != 0 && from <= len(s.text); most-- {
		at := strings.Index(s.text[from:], old.text)
		if at < 0 {
			break
		}
		b.add(s.cut(done, from+at))
		b.add(replacement)
		if done = from + at + len(old.text); old.text == "" {
			r.spend(len(replacement.text))
			from += max(len(s.charAt(from).text), 1)
		} else {
			from = done
		}
	}
	if b.len() == 0 {
		return s.cut(done, len(s.text)).withSafety(false)
	}
	b.add(s.cut(done, len(s.text)))
	return b.str()
}

func join(separator str, parts []value) str {
	var b builder
	for i, part := range parts {
		if i > 0 {
			b.add(separator)
		}
		b.add(asStr(part))
	}
	return b.str()
}

// classify is one of the methods whose names begin with "is".
func classify(text, name string) bool {
	has := func(class func(rune) bool) bool { return strings.ContainsFunc(text, class) }
	all := func(class func(rune) bool) bool {
		return text != "" && !has(func(char rune) bool { return !class(char) })
	}
	switch name {
	case "isspace":
		return all(isSpace)
	case "isalpha":
		return all(unicode.IsLetter)
	case "isascii":
		return !has(func(char rune) bool { return char > unicode.MaxASCII })
	case "islower":
		return has(isLower) && !has(isUpper) && !has(unicode.IsTitle)
	case "isupper":
		return has(isUpper) && !has(isLower) && !has(unicode.IsTitle)
	}
	if name == "isdigit" && has(func(char rune) bool { return unicode.Is(unicode.No, char) }) {
		refuse("isdigit on a number that is no decimal digit") // Go's tables do not say which of those count
	}
	return all(unicode.IsDigit)
}
