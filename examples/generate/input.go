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
	"unicode"

	"github.com/eaglet/eaglet/backend/mpi"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat"
)

const (
	maxTextBytes = 16 << 20
	stdinName    = "standard input"
	// An inherited pipe may never close, so the wait for its first text is limited. The limit is
	// shorter under an MPI launcher, which always gives rank 0 a pipe.
	pipeTimeout, launchedTimeout = 10 * time.Second, time.Second
)

var errLatePrompt = errors.New("standard input came after the default prompt had been taken; use -prompt-file - to wait for it")

// readPrompt returns the text of the prompt. If no flag gives one, it reads standard input. It calls abort if
// input arrives after it has stopped waiting and used the default prompt.
func readPrompt(ctx context.Context, abort context.CancelCauseFunc) (string, error) {
	if cli.IsSet("prompt-file") {
		return requirePrompt(ctx, *promptFile)
	}
	stdin, err := os.Stdin.Stat()
	if err != nil || stdin.Mode()&os.ModeCharDevice != 0 { // a terminal, or the null device
		return *prompt, nil
	}
	timeout := pipeTimeout
	switch {
	case cli.IsSet("prompt") || cli.IsSet("prompt-ids"):
		if !mpi.Launched() && *prediction != "-" {
			fmt.Fprintln(os.Stderr, "note: standard input is not read, since a flag gives the prompt")
		}
		return *prompt, nil
	case mpi.Launched():
		timeout = launchedTimeout
	case isRedirected(stdin):
		defer time.AfterFunc(timeout, func() { fmt.Fprintln(os.Stderr, "note: waiting for the prompt on standard input") }).Stop()
		return requirePrompt(ctx, "-")
	}
	text, err := readPipe(ctx, os.Stdin, timeout, abort)
	if err == nil && strings.TrimSpace(text) == "" {
		fmt.Fprintln(os.Stderr, "note: nothing came from standard input, so the default prompt is used; -prompt-file - waits for one")
		return *prompt, nil
	}
	return text, err
}

// requirePrompt is readFile for a text that cannot be blank.
func requirePrompt(ctx context.Context, path string) (string, error) {
	text, err := readFile(ctx, path)
	if err != nil || strings.TrimSpace(text) != "" {
		return text, err
	} else if path == "-" {
		path = stdinName
	}
	return "", fmt.Errorf("there is no prompt, since %s is empty", path)
}

// readPipe reads all of pipe if text begins within the timeout. Otherwise it returns "", and calls abort if
// text comes later.
func readPipe(ctx context.Context, pipe io.Reader, timeout time.Duration, abort context.CancelCauseFunc) (string, error) {
	buffered := bufio.NewReader(pipe)
	late := make(chan bool, 1)
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began, _ := cli.Await(waiting, func() (bool, error) { // the only possible error is that the wait ended
		began := awaitText(buffered)
		late <- began
		return began, nil
	})
	if began {
		return cli.Await(ctx, func() (string, error) { return readText(buffered, stdinName) })
	}
	go func() {
		if <-late {
			abort(errLatePrompt)
		}
	}()
	return "", ctx.Err()
}

// awaitText reports whether r has more than white space, such as the line ends that a user types into ssh.
// It leaves all of it to be read.
func awaitText(r *bufio.Reader) bool {
	for n := 1; ; n++ {
		start, err := r.Peek(n)
		if err != nil || !unicode.IsSpace(rune(start[n-1])) {
			return err == nil || errors.Is(err, bufio.ErrBufferFull)
		}
	}
}

// readFile reads a text file, or standard input if path is "-".
func readFile(ctx context.Context, path string) (string, error) {
	return cli.Await(ctx, func() (string, error) {
		if path == "-" {
			return readText(os.Stdin, stdinName)
		}
		file, err := os.Open(path)
		if err != nil {
			return "", fault.Plain(err)
		}
		text, err := readText(file, path)
		return text, errors.Join(err, file.Close())
	})
}

func readImages(ctx context.Context) (images []chat.Part, err error) {
	for _, path := range imageFiles {
		file, err := cli.Await(ctx, func() ([]byte, error) { return cli.ReadImage(path) })
		if err != nil {
			return nil, err
		}
		images = append(images, chat.Part{Image: file})
	}
	return images, nil
}

// readText reads a text. It drops a byte-order mark and the final newline, and turns CRLF into LF, so that the
// prompt does not depend on the editor that saved it.
func readText(r io.Reader, name string) (string, error) {
	saved, err := io.ReadAll(io.LimitReader(r, maxTextBytes+1))
	if len(saved) > maxTextBytes {
		return "", fmt.Errorf("%s has more than %d MiB", name, maxTextBytes>>20)
	}
	return strings.TrimSuffix(strings.ReplaceAll(string(pyjson.Text(saved)), "\r\n", "\n"), "\n"), fault.Plain(err)
}
