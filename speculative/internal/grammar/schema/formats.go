package schema

import (
	"fmt"
	"strings"
	"sync"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// formats are those that the specification defines; the ones that cannot be enforced are nil. Each
// follows its RFC, without the rare spellings that common parsers reject: a lower-case t or z, a
// leap second, the year 0, a quoted or bracketed part of an address, or an escape in a host. A
// hostname has no Punycode label, since a grammar cannot check one.
var formats = map[string]func() *expr.Node{
	"date":                  format(date),
	"time":                  format(clock),
	"date-time":             format(date + "T" + clock),
	"duration":              format(duration),
	"email":                 format(`(?=[^]{1,254}$)(?=[^@]{1,64}@)` + atom + `(\.` + atom + `)*@` + hostname),
	"hostname":              format(`(?=[^]{1,253}$)(?!([^]*\.)?[Xx][Nn]--)` + hostname),
	"ipv4":                  format(ipv4),
	"ipv6":                  format(ipv6()),
	"uri":                   format(uri("", false)),
	"uri-reference":         format(uri("", true)),
	"iri":                   format(uri(international, false)),
	"iri-reference":         format(uri(international, true)),
	"uri-template":          format(uriTemplate),
	"uuid":                  format(hex + `{8}(-` + hex + `{4}){3}-` + hex + `{12}`),
	"json-pointer":          format(pointer),
	"relative-json-pointer": format(`(0|[1-9]\d*)(#|` + pointer + `)`),
	"idn-email":             nil,
	"idn-hostname":          nil,
	"regex":                 nil,
}

func format(pattern string) func() *expr.Node {
	return sync.OnceValue(func() *expr.Node {
		n, _, err := translate("^(" + pattern + ")$")
		if err != nil {
			panic(err)
		}
		return n
	})
}

const (
	year     = `([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	fourth   = `(0[48]|[2468][048]|[13579][26])`
	monthDay = `((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8]))`
	date     = `(` + year + `-` + monthDay + `|(\d\d` + fourth + `|` + fourth + `00)-02-29)`
	minute   = `([01]\d|2[0-3]):[0-5]\d`
	clock    = minute + `:[0-5]\d(\.\d{1,12})?(Z|[+-]` + minute + `)`

	amount       = `\d{1,12}`
	days         = amount + `D`
	months       = amount + `M(` + days + `)?`
	seconds      = amount + `S`
	minutes      = amount + `M(` + seconds + `)?`
	durationTime = `T(` + amount + `H(` + minutes + `)?|` + minutes + `|` + seconds + `)`
	duration     = `P((` + amount + `Y(` + months + `)?|` + months + `|` + days + `)(` + durationTime + `)?|` + durationTime + `|` + amount + `W)`

	hex      = `[0-9A-Fa-f]`
	atom     = "[\\w!#$%&'*+/=?^`{|}~-]+"
	label    = `[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?`
	hostname = label + `(\.` + label + `)*`
	octet    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4     = octet + `(\.` + octet + `){3}`
	pointer  = `(/([^/~]|~[01])*)*`

	percent       = `%` + hex + `{2}`
	international = `\u00A0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\u{10000}-\u{1FFFD}\u{20000}-\u{2FFFD}\u{30000}-\u{3FFFD}`
	variableName  = `(\w|` + percent + `)(\.?(\w|` + percent + `))*`
	variable      = variableName + `(:[1-9]\d{0,3}|\*)?`
	uriTemplate   = `([!#$&-;=?-\[\]_a-z~` + international + `]|` + percent + `|\{[+#./;?&]?` + variable + `(,` + variable + `)*\})*`
)

// ipv6 is RFC 3986's IPv6address.
func ipv6() string {
	const group = hex + `{1,4}`
	const last = `(` + group + `:` + group + `|` + ipv4 + `)`
	forms := []string{`(` + group + `:){6}` + last, `::(` + group + `:){5}` + last}
	for before := range 7 {
		after := ""
		if before < 5 {
			after = fmt.Sprintf(`(%s:){%d}%s`, group, 4-before, last)
		} else if before == 5 {
			after = group
		}
		forms = append(forms, fmt.Sprintf(`((%s:){0,%d}%s)?::%s`, group, before, group, after))
	}
	return `(` + strings.Join(forms, "|") + `)`
}

// uri is RFC 3986's URI or URI-reference, with more characters for RFC 3987.
func uri(more string, relative bool) string {
	const plain = `\w\-.~!$&'()*+,;=`
	char := func(others string) string { return `([` + plain + others + `]|` + percent + `)` }
	path := `(/` + char(more+`:@/`) + `*)?`
	authority := `//(` + char(`:`) + `*@)?(\[` + ipv6() + `\]|[` + plain + more + `]*)(:\d{0,5})?` + path
	rooted := `/(` + char(more+`:@`) + `+` + path + `)?`
	start := `[A-Za-z][A-Za-z0-9+.-]*:(` + authority + `|` + rooted + `|` + char(more+`:@`) + `+` + path + `)?`
	if relative {
		start += `|(` + authority + `|` + rooted + `|` + char(more+`@`) + `+` + path + `)?`
	}
	query := char(more+`:@/?`) + `*`
	return `(` + start + `)(\?` + query + `)?(#` + query + `)?`
}
