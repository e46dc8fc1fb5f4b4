package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// usage is what a thread of a kernel takes. NVIDIA counts spills in bytes, and AMD in registers.
type usage struct{ registers, stackBytes, spills int }

// A logFormat finds the usage in a compiler's log. Each function's part starts with heading,
// which its name follows. The other patterns must all match there, and their numbers are summed.
type logFormat struct {
	heading                       string
	registers, stackBytes, spills *regexp.Regexp
}

func (f logFormat) parse(log string) (map[string]usage, error) {
	all := make(map[string]usage)
	for _, part := range strings.Split(log, f.heading)[1:] {
		name := part[:strings.IndexAny(part+" ", " \n")]
		var u usage
		for pattern, total := range map[*regexp.Regexp]*int{f.registers: &u.registers, f.stackBytes: &u.stackBytes, f.spills: &u.spills} {
			matches := pattern.FindAllStringSubmatch(part, -1)
			if matches == nil {
				return nil, fmt.Errorf("the compiler's report on %s has no match for %s", name, pattern)
			}
			for _, match := range matches {
				n, _ := strconv.Atoi(match[1]) // which is digits
				*total += n
			}
		}
		all[name] = u
	}
	return all, nil
}

// reviewUsage prints each kernel's usage, and refuses any that goes beyond registers.
func reviewUsage(chip string, all map[string]usage, report io.Writer) error {
	var faults []error
	for _, entry := range kernels.All {
		u, reported := all[entry.Name()]
		if !reported {
			faults = append(faults, fmt.Errorf("%s on %s: the compiler reported nothing", entry.Name(), chip))
			continue
		}
		if _, err := fmt.Fprintf(report, "%-7s %-40s %3d registers\n", chip, entry.Name(), u.registers); err != nil {
			return err
		}
		if u.stackBytes > 0 || u.spills > 0 {
			faults = append(faults, fmt.Errorf("%s on %s: %d bytes of stack, and spills of %d", entry.Name(), chip, u.stackBytes, u.spills))
		}
	}
	return errors.Join(faults...)
}
