package pyjinja

import (
	"fmt"
	"regexp"
	"time"
)

var directive = regexp.MustCompile(`%-?.`)

// strftime formats as C does in its default locale. The engine's version passes the whole format
// to time.Format, which also rewrites digits and words that are not directives.
func strftime(moment time.Time, format string) (text string, err error) {
	layouts := map[string]string{
		"%Y": "2006", "%y": "06", "%m": "01", "%-m": "1", "%B": "January", "%b": "Jan",
		"%d": "02", "%-d": "2", "%e": "_2", "%j": "002", "%A": "Monday", "%a": "Mon",
		"%H": "15", "%I": "03", "%-I": "3", "%M": "04", "%S": "05", "%p": "PM",
		"%F": time.DateOnly, "%T": time.TimeOnly, "%%": "%",
		"%z": "", "%Z": "", // transformers formats a time without a zone
	}
	text = directive.ReplaceAllStringFunc(format, func(name string) string {
		layout, known := layouts[name]
		if !known {
			err = fmt.Errorf("strftime_now does not know %s", name)
		}
		return moment.Format(layout)
	})
	return text, err
}
