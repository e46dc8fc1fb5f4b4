// Package cli holds what the example programs share: the model flags, the help text, a
// progress line, and the handling of signals and errors.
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
	"github.com/eaglet/eaglet/internal/fault"
)

// Main parses the flags and calls run, which an interrupt cancels. An error goes to standard
// error, and makes the exit status 1, or 2 if the flags could not be parsed.
func Main(help Help, run func(ctx context.Context) error) {
	rest, err := parse(flag.CommandLine, os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(os.Stderr, help.text(flag.CommandLine))
		return
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if len(rest) > 0 {
		err = fmt.Errorf("unexpected argument %q; only flags are taken, as -name value or -switch=false, and -help lists them", rest[0])
	} else {
		err = run(ctx)
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = context.Cause(ctx) // the cause names the signal
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", fault.Plain(err))
		mpi.Exit(1)
	}
}

// IsSet reports whether a flag was on the command line.
func IsSet(name string) (set bool) {
	flag.Visit(func(f *flag.Flag) { set = set || f.Name == name })
	return set
}

// Override changes a setting to a flag's value, if that flag was on the command line.
func Override[T any](setting *T, name string, value T) {
	if IsSet(name) {
		*setting = value
	}
}

// CheckPositive takes the values of flags by name, and refuses one that was given and is not above 0.
func CheckPositive(values map[string]int64) error {
	for name, value := range values {
		if IsSet(name) && value <= 0 {
			return fmt.Errorf("-%s must be above 0", name)
		}
	}
	return nil
}
