package main

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyAPipesFirstByteHasATimeLimit(t *testing.T) {
	for delay, want := range map[time.Duration]string{pipePatience - time.Second: "the cat", pipePatience + time.Second: ""} {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			go func() {
				time.Sleep(delay)
				_, _ = io.WriteString(w, "the") // which fails once the reader has given up
				time.Sleep(time.Hour)
				_, _ = io.WriteString(w, " cat\n")
				w.CloseWithError(nil)
			}()
			text, err := readPipe(t.Context(), r, pipePatience)
			require.NoError(t, err)
			require.Equal(t, want, text)
			require.NoError(t, r.Close())
			time.Sleep(2 * time.Hour)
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
	_, err := readPipe(ctx, r, time.Hour)
	require.ErrorIs(t, err, context.Canceled)
}
