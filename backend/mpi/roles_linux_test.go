package mpi

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/parallel/paralleltest"
)

// TestMain makes the test's program a rank when it is given a role. A rank says what it
// sees on standard error, for the test that launched it to judge.
func TestMain(m *testing.M) {
	var opts Options
	role := flag.String("role", "", "run as a rank")
	flag.StringVar(&opts.Library, "library", "", "the rank's library")
	flag.DurationVar(&opts.JoinTimeout, "join-timeout", 0, "the rank's limit on Join")
	flag.DurationVar(&opts.CloseTimeout, "close-timeout", time.Minute, "the rank's limit on Close")
	if flag.Parse(); *role == "" {
		os.Exit(m.Run())
	}
	if *role == "never joins" && findLaunch(os.Getenv).rank == 1 {
		stop()
	}
	w, err := Join(opts)
	if err == nil {
		if err = roles[*role](context.Background(), w); err != nil {
			w.Abort()
		}
		err = errors.Join(err, w.Close())
	}
	if err != nil {
		say("error: %v", err)
		Exit(1)
	}
}

func say(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func stop() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // a process may always signal itself
	time.Sleep(time.Hour)
}

var roles = map[string]func(context.Context, *World) error{
	"conform": func(ctx context.Context, w *World) error {
		say("rank %d of %d, %d of %d on its host, launched %v, %s ABI, %s", w.Rank(), w.Size(), w.LocalRank(), w.LocalSize(), Launched(), w.lib.name, w.lib.path)
		return paralleltest.Check(ctx, parallel.Rank{Collective: w})
	},

	"outlive": func(_ context.Context, w *World) error {
		_, _ = Join(Options{Library: w.lib.path}) // which is refused, and must not keep the library from unloading
		if err := w.Close(); err != nil {
			return err
		}
		time.Sleep(time.Duration(w.Rank()) * time.Second)
		say("rank %d outlived its Close", w.Rank())
		return nil
	},

	"fault": func(_ context.Context, w *World) error {
		defer func() { say("rank %d recovered from %v", w.Rank(), recover()) }()
		var missing *World
		return missing.fault
	},

	"misuse": func(ctx context.Context, w *World) error {
		huge, err := syscall.Mmap(-1, 0, maxMessage+1, syscall.PROT_READ, syscall.MAP_PRIVATE|syscall.MAP_ANON)
		if err != nil {
			return err
		}
		say("huge: %v", w.Send(1-w.Rank(), huge))
		_, err = Join(Options{})
		say("again: %v", err)
		w.mutex.Lock()
		say("library: %v", w.lib.startSend(&transfer{}, w.Size()))
		w.mutex.Unlock()
		if err := w.Close(); err != nil {
			return err
		}
		w.Abort()
		_, err = w.Receive(ctx, 1-w.Rank())
		say("closed: %v; %v; %v", w.Send(1-w.Rank(), nil), err, w.Close())
		return nil
	},

	"close after sending": func(ctx context.Context, w *World) error {
		if err := w.Send(1-w.Rank(), make([]byte, 5<<20)); err != nil || w.Rank() == 0 {
			return err
		}
		return hearOut(ctx, w)
	},

	"abort after sending": func(ctx context.Context, w *World) error {
		if w.Rank() == 1 {
			return errors.Join(hearOut(ctx, w), w.Close())
		}
		if err := w.Send(1, make([]byte, 5<<20)); err != nil {
			return err
		}
		w.Abort()
		time.Sleep(time.Hour) // the other rank's exit must end this one
		return nil
	},

	"abort a wait": func(ctx context.Context, w *World) error {
		if w.Rank() == 1 {
			stop()
		}
		time.Sleep(100 * time.Millisecond)
		for _, length := range slices.Repeat([]int{8 << 10, 100, 1 << 20}, 100) {
			if err := w.Send(1, make([]byte, length)); err != nil {
				return err
			}
		}
		time.AfterFunc(100*time.Millisecond, w.Abort)
		_, err := w.Receive(ctx, 1)
		return err
	},

	"never closes": func(_ context.Context, w *World) error {
		if w.Rank() == 1 {
			stop()
		}
		return nil
	},

	"measure": measure,
}

func hearOut(ctx context.Context, w *World) error {
	message, err := w.Receive(ctx, 0)
	if err == nil {
		length := len(message)
		_, err := w.Receive(ctx, 0)
		say("%d bytes, then %v", length, err)
	}
	return err
}

// measure has rank 1 echo messages, and rank 0 give the median times in the form of a benchmark's metrics.
func measure(ctx context.Context, w *World) error {
	for _, c := range []struct {
		unit          string
		length, trips int
		pause         time.Duration
	}{
		{"µs/8KB", 8 << 10, 2000, 0}, {"µs/28KB", 28 << 10, 2000, 0}, {"µs/8MB", 8 << 20, 20, 0},
		{"µs/8KB-after-3ms", 8 << 10, 100, 3 * time.Millisecond}, {"µs/8KB-after-1s", 8 << 10, 5, time.Second},
	} {
		message, times := make([]byte, c.length), make([]time.Duration, c.trips)
		began, used := time.Now(), processorTime()
		for i := range times {
			if w.Rank() == 0 {
				time.Sleep(c.pause)
			} else if _, err := w.Receive(ctx, 0); err != nil {
				return err
			}
			start := time.Now()
			if err := w.Send(1-w.Rank(), message); err != nil {
				return err
			}
			if w.Rank() == 0 {
				if _, err := w.Receive(ctx, 1); err != nil {
					return err
				}
			}
			times[i] = time.Since(start)
		}
		if slices.Sort(times); w.Rank() == 0 {
			fmt.Println(times[c.trips/2].Seconds()*1e6, c.unit)
		} else if c.pause == time.Second {
			fmt.Println(100*(processorTime()-used).Seconds()/time.Since(began).Seconds(), "%CPU-idle")
		}
	}
	return nil
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
