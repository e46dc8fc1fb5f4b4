package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/quant"
)

var formats = []quant.Format{quant.MXFP4, quant.NVFP4, quant.FP8, quant.Int4}

// With pauseVariable set, the test binary is the program, but it stops halfway and prints a line.
const pauseVariable = "QUANTIZE_TEST_PAUSE"

func TestMain(m *testing.M) {
	if os.Getenv(pauseVariable) == "" {
		m.Run()
		return
	}
	var j job
	j.declareFlags(flag.CommandLine)
	cli.Main(help, func(ctx context.Context) error {
		j.progress = func(_ string, done, total int64) {
			if done > total/2 {
				fmt.Println("paused")
				<-ctx.Done()
			}
		}
		_, err := j.run(ctx)
		return err
	})
}

func newJob(t *testing.T, arguments ...string) *job {
	j := &job{progress: func(string, int64, int64) {}}
	flags := flag.NewFlagSet("quantize", flag.ContinueOnError)
	j.declareFlags(flags)
	require.NoError(t, flags.Parse(append([]string{"-offline"}, arguments...)))
	return j
}

// quantize returns the output folder of a run that must succeed.
func quantize(t *testing.T, source string, format quant.Format, arguments ...string) string {
	t.Helper()
	j := newJob(t, append([]string{"-model", source, "-format", string(format), "-out", filepath.Join(t.TempDir(), "out")}, arguments...)...)
	_, err := j.run(t.Context())
	require.NoError(t, err)
	return j.out
}

func list(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func read(t *testing.T, dir, name string) string {
	content, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(content)
}

func write(t *testing.T, dir, name, content string) {
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o666))
}
