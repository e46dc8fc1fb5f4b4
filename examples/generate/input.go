package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/eaglet/eaglet/backend/mpi"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

const (
	maxTextBytes = 16 << 20
	// A pipe may be one that was only inherited, and never closes. So its first byte has a time limit,
	// which is short under an MPI launcher, since that always gives rank 0 a pipe.
	pipePatience, launchedPatience = 10 * time.Second, time.Second
)

// readPrompt returns the text of the prompt. It reads standard input unasked only if no flag gives a prompt.
func readPrompt(ctx context.Context) (string, error) {
	if cli.IsSet("prompt-file") {
		text, err := readFile(ctx, *promptFile)
		if err == nil && strings.TrimSpace(text) == "" {
			err = fmt.Errorf("-prompt-file %s is empty", *promptFile)
		}
		return text, err
	}
	if info, err := os.Stdin.Stat(); err != nil || info.Mode()&os.ModeCharDevice != 0 { // a terminal, or the null device
		return *prompt, nil
	}
	if cli.IsSet("prompt") || cli.IsSet("prompt-ids") {
		if !mpi.Launched() && *prediction != "-" {
			fmt.Fprintln(os.Stderr, "note: standard input is not read, since a flag gives the prompt")
		}
		return *prompt, nil
	}
	patience := pipePatience
	if mpi.Launched() {
		patience = launchedPatience
	}
	text, err := readPipe(ctx, os.Stdin, patience)
	if err == nil && strings.TrimSpace(text) == "" {
		fmt.Fprintln(os.Stderr, "note: nothing came from standard input, so the default prompt is used; -prompt-file - waits for one")
		return *prompt, nil
	}
	return text, err
}

// readPipe returns nothing if no byte can be read in time.
func readPipe(ctx context.Context, pipe io.Reader, patience time.Duration) (string, error) {
	buffered := bufio.NewReader(pipe)
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := until(waiting, func() ([]byte, error) { return buffered.Peek(1) }); err != nil {
		return "", ctx.Err()
	}
	return until(ctx, func() (string, error) { return readText(buffered, "standard input") })
}

// readFile takes - for standard input.
func readFile(ctx context.Context, path string) (string, error) {
	return until(ctx, func() (string, error) {
		if path == "-" {
			return readText(os.Stdin, "standard input")
		}
		file, err := os.Open(path)
		if err != nil {
			return "", fault.Plain(err)
		}
		text, err := readText(file, path)
		return text, errors.Join(err, file.Close())
	})
}

// readText gives the same text however it was saved: without a byte-order mark, with LF for CRLF, and
// without the last line's end.
func readText(r io.Reader, name string) (string, error) {
	saved, err := io.ReadAll(io.LimitReader(r, maxTextBytes+1))
	if len(saved) > maxTextBytes {
		return "", fmt.Errorf("%s has more than %d MiB", name, maxTextBytes>>20)
	}
	return strings.TrimSuffix(strings.ReplaceAll(string(pyjson.Text(saved)), "\r\n", "\n"), "\n"), fault.Plain(err)
}

// until leaves a read behind when ctx ends, since not every file can have a deadline.
func until[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
}
