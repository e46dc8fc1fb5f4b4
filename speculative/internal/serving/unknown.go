package serving

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// mostUnknown is how many unknown fields a server remembers and logs, and mostUnknownOfBody how
// many of them can come from one request.
const mostUnknown, mostUnknownOfBody = 256, 32

// An unknownField is a field that nothing read. Its path has no indexes.
type unknownField struct{ path, name string }

var index = regexp.MustCompile(`\[\d+\]`)

// Finish notes the fields that were not read, which the server ignores and logs.
func (o Object) Finish() {
	for name := range o.fields {
		if len(o.unknown) >= mostUnknownOfBody || o.fault != nil {
			return
		}
		if o.Has(name) {
			o.note("", name)
		}
	}
}

// LeftOut notes that the object is ignored because of a field's value, such as a tool of some type.
func (o Object) LeftOut(name, value string) {
	o.note(name+"=", value)
	clear(o.fields)
}

func (o Object) note(prefix, name string) {
	if len(o.unknown) < mostUnknownOfBody {
		o.unknown[unknownField{index.ReplaceAllLiteralString(o.path, "[]") + prefix, name}] = true
	}
}

// unknownFields are those that have been logged.
type unknownFields struct {
	mu     sync.Mutex
	logged map[string]bool
}

// add returns how many fields there are with this one, or 0 if it is not to be logged.
func (u *unknownFields) add(field string) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.logged[field] || len(u.logged) == mostUnknown {
		return 0
	}
	if u.logged == nil {
		u.logged = map[string]bool{}
	}
	u.logged[field] = true
	return len(u.logged)
}

func (r *Request) logUnknown() {
	s := r.server
	for unknown := range r.Body.unknown {
		field := unknown.path + s.loggedName(unknown.name)
		count := s.unknown.add(field)
		if count > 0 {
			details := []any{"path", s.loggedPath(r.URL.Path), "field", field}
			if meant := resembled(unknown.name); meant != "" && unknown.path == "" {
				details = append(details, "resembles", meant)
			}
			s.Logger.WarnContext(r.Context(), "ignoring an unknown field", details...)
		}
		if count == mostUnknown {
			s.Logger.WarnContext(r.Context(), "further unknown fields will not be logged")
		}
	}
}

// resembled returns the known field, if any, that differs from name only in case, separators or a final "s".
func resembled(name string) string {
	fold := func(name string) string {
		return strings.TrimSuffix(strings.ToLower(strings.NewReplacer("_", "", "-", "").Replace(name)), "s")
	}
	folded := fold(name)
	for _, ours := range slices.Concat(jobFields, slices.Collect(maps.Keys(promptFields)), slices.Collect(maps.Keys(outputFields))) {
		if ours != name && fold(ours) == folded {
			return ours
		}
	}
	return ""
}
