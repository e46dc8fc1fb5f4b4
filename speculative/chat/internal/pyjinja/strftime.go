package pyjinja

import (
	"regexp"
	"time"
)

var directive = regexp.MustCompile(`(?s)%-?.`)

// strftime formats as C does in its default locale.
func strftime(moment time.Time, format string) string {
	layouts := map[string]string{
		"%Y": "2006", "%y": "06", "%m": "01", "%-m": "1", "%B": "January", "%b": "Jan",
		"%d": "02", "%-d": "2", "%e": "_2", "%j": "002", "%A": "Monday", "%a": "Mon",
		"%H": "15", "%I": "03", "%-I": "3", "%M": "04", "%S": "05", "%p": "PM",
		"%F": time.DateOnly, "%T": time.TimeOnly, "%%": "%",
		"%z": "", "%Z": "", // transformers formats a time without a zone
	}
	return directive.ReplaceAllStringFunc(format, func(name string) string {
		layout, known := layouts[name]
		if !known {
			refuse("%s in strftime_now", name)
		}
		return moment.Format(layout)
	})
}
