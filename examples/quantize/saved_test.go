package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

func TestAConfigFromWindowsIsWrittenBackAsItWas(t *testing.T) {
	source := fixture.Copy(t, "llama-bias")
	config := fixture.WithFields(read(t, source, configFile), `"quantization_config": null, "size": 1e4`)
	write(t, source, configFile, fixture.TextForms["UTF-16"](config))
	t.Chdir(t.TempDir())
	out := fixture.OddFolder + "/"
	written := read(t, quantize(t, source, quant.FP8, "-out", out), configFile)
	require.Contains(t, written, `"size": 1e4`)
	scheme, err := quant.ParseScheme([]byte(written))
	require.NoError(t, err)
	require.NotNil(t, scheme)
	require.Equal(t, []string{filepath.Base(out)}, list(t, filepath.Dir(fixture.OddFolder)))
	require.FileExists(t, filepath.Join(out, "generation_config.json"))
}
