// Package contract holds what eaglet promises to keep: api.txt lists every exported name, and
// flags.txt every flag of the example programs. Its tests also hold the direction of imports.
package contract

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
)

var record = flag.Bool("record", false, "add new names and flags to their snapshots")

// Check compares features, one to a line, with the snapshot in a file. One that is gone is a
// break. One that is new is an error too, until a test run with -record has added it.
func Check(path string, features []string) error { return check(path, features, *record) }

func check(path string, features []string, recordNew bool) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	kept := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	features = slices.Compact(slices.Sorted(slices.Values(features)))
	gone, added := without(kept, features), without(features, kept)
	if recordNew && len(gone) == 0 {
		return os.WriteFile(path, []byte(strings.Join(features, "\n")+"\n"), 0o644)
	}
	return errors.Join(listed(path+" promises these, and programs that use them would break", gone),
		listed("these are not in "+path+"; if they are to be kept for good, run the test with -record", added))
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func listed(title string, lines []string) error {
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("%s:\n\t%s", title, strings.Join(lines, "\n\t"))
}
