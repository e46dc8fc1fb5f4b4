package cli

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Help is what -help shows.
type Help struct {
	// About says what the program does, and Example has a command on each line.
	About, Example string
	Groups         []Group
	// Notes, if set, is printed after the flags.
	Notes string
}

// A Group is a heading, and the names of its flags with spaces between them.
type Group struct{ Title, Flags string }

func (h Help) text(flags *flag.FlagSet) string {
	w := new(strings.Builder)
	fmt.Fprintf(w, "%s\n\nExample:\n\n    %s\n", h.About, strings.ReplaceAll(h.Example, "\n", "\n    "))
	var rest []string
	flags.VisitAll(func(f *flag.Flag) { rest = append(rest, f.Name) })
	for _, group := range h.Groups {
		names := strings.Fields(group.Flags)
		writeGroup(w, flags, group.Title, names)
		rest = slices.DeleteFunc(rest, func(name string) bool { return slices.Contains(names, name) })
	}
	if len(rest) > 0 {
		writeGroup(w, flags, "Flags in no group", rest)
	}
	if h.Notes != "" {
		fmt.Fprintf(w, "\n%s\n", h.Notes)
	}
	return w.String()
}

// writeGroup keeps the order of the names, which a FlagSet would sort.
func writeGroup(w *strings.Builder, flags *flag.FlagSet, title string, names []string) {
	fmt.Fprintf(w, "\n%s:\n", title)
	for _, name := range names {
		var one flag.FlagSet
		f := flags.Lookup(name)
		one.Var(f.Value, name, f.Usage)
		one.Lookup(name).DefValue = f.DefValue
		one.SetOutput(w)
		one.PrintDefaults()
	}
}

// parse sets the flags. Unlike [flag.FlagSet.Parse] it prints nothing, and its errors say what a flag takes.
func parse(flags *flag.FlagSet, arguments []string) (rest []string, refusal error) {
	var parser flag.FlagSet
	parser.SetOutput(io.Discard)
	flags.VisitAll(func(f *flag.Flag) {
		declare := parser.Func
		if _, isSwitch := valueOf(f).(bool); isSwitch {
			declare = parser.BoolFunc
		}
		declare(f.Name, "", func(text string) error {
			if err := flags.Set(f.Name, text); err != nil {
				refusal = fmt.Errorf("-%s cannot be %q, since %s", f.Name, text, reason(f, err))
			}
			return refusal
		})
	})
	err := parser.Parse(arguments)
	if err == nil || refusal != nil {
		return parser.Args(), refusal
	}
	switch problem, name, _ := strings.Cut(err.Error(), ": "); problem {
	case "flag provided but not defined":
		return nil, fmt.Errorf("there is no flag %s; -help lists them", name)
	case "flag needs an argument":
		return nil, errors.New(name + " needs a value")
	}
	return nil, err
}

func valueOf(f *flag.Flag) any {
	if getter, ok := f.Value.(flag.Getter); ok {
		return getter.Get()
	}
	return nil
}

// reason replaces package flag's "parse error".
func reason(f *flag.Flag, err error) string {
	if err.Error() == strconv.ErrRange.Error() {
		return "that is out of range"
	}
	switch valueOf(f).(type) {
	case bool:
		return "it takes true or false"
	case int, int64:
		return "it takes a whole number"
	case uint, uint64:
		return "it takes a whole number that is not negative"
	case float64:
		return "it takes a number"
	case *slog.Level:
		return "the choices are debug, info, warn and error"
	case time.Duration:
		return "it takes a time such as 30s or 5m"
	}
	return err.Error()
}
