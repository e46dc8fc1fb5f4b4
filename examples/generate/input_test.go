package main

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTextFromAnInheritedPipeIsNeverIgnored(t *testing.T) {
	for _, c := range []struct {
		delay             time.Duration
		first, then, want string
		cause             error
	}{
		{pipeTimeout - time.Second, "\n the", " cat\n", "\n the cat", nil},
		{pipeTimeout + time.Second, "the", " cat\n", "", errLatePrompt},
		{0, "\n", "cat", "", errLatePrompt},
		{pipeTimeout + time.Second, "\n", "\r\n", "", nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			go func() {
				time.Sleep(c.delay)
				_, _ = io.WriteString(w, c.first)
				time.Sleep(time.Hour)
				_, _ = io.WriteString(w, c.then) // which fails once the reader has given up
				w.CloseWithError(nil)
			}()
			ctx, abort := context.WithCancelCause(t.Context())
			defer abort(nil)
			text, err := readPipe(ctx, r, pipeTimeout, abort)
			require.NoError(t, err)
			require.Equal(t, c.want, text)
			time.Sleep(2 * time.Hour)
			require.Equal(t, c.cause, context.Cause(ctx))
			require.NoError(t, r.Close())
		})
	}
}

func TestAnInterruptEndsTheWaitForAPipe(t *testing.T) {
	r, w := io.Pipe()
	defer w.CloseWithError(nil)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = io.WriteString(w, "the")
		cancel()
	}()
	_, err := readPipe(ctx, r, time.Hour, func(error) {})
	require.ErrorIs(t, err, context.Canceled)
}
