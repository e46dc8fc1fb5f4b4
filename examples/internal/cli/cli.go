// Package cli holds what the example programs share: the model flags, a progress
// line, and the way that they end.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/eaglet/eaglet/backend/mpi"
)

// Main parses the flags and calls run, which an interrupt cancels. An error goes
// to standard error, and makes the exit status 1.
func Main(run func(ctx context.Context) error) {
	_ = parse(flag.CommandLine, os.Args[1:]) // which exits on an error
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if flag.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	} else {
		err = run(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		mpi.Exit(1)
	}
}

// parse lets every integer flag take any spelling of a whole number. The flag package
// alone refuses 1e4, and reads 010 as 8.
func parse(flags *flag.FlagSet, arguments []string) error {
	flags.VisitAll(func(f *flag.Flag) {
		if value, ok := f.Value.(flag.Getter); ok {
			switch value.Get().(type) {
			case int, int64, uint, uint64:
				f.Value = integerFlag{value}
			}
		}
	})
	restore := func() {
		flags.VisitAll(func(f *flag.Flag) {
			if value, ok := f.Value.(integerFlag); ok {
				f.Value = value.Value
			}
		})
	}
	defer restore()
	usage := flags.Usage
	flags.Usage = func() {
		restore() // the help takes names and defaults from the values' types
		usage()
	}
	return flags.Parse(arguments)
}

type integerFlag struct{ flag.Value }

func (f integerFlag) Set(text string) error {
	if err := f.Value.Set(plainInteger(text)); err != nil {
		return errors.New("not a whole number, or out of range")
	}
	return nil
}

// IsSet reports whether a flag was on the command line.
func IsSet(name string) (set bool) {
	flag.Visit(func(f *flag.Flag) { set = set || f.Name == name })
	return set
}
