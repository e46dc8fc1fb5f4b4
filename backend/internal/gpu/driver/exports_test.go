package driver

import (
	"debug/elf"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

func TestRealLibrariesExportEverySymbol(t *testing.T) {
	for vendor, symbols := range map[string]Symbols{"CUDA": CUDA, "HIP": HIP} {
		t.Run(vendor, func(t *testing.T) {
			variable := "EAGLET_TEST_" + vendor + "_LIBRARY"
			path := os.Getenv(variable)
			if path == "" {
				t.Skipf("set %s to the vendor's library, which needs no GPU", variable)
			}
			d, err := Open(&symbols, []string{path})
			require.NoError(t, err)
			if vendor == "HIP" { // NVIDIA's stub names no errors.
				assert.Equal(t, "hipErrorOutOfMemory", d.errorName(CodeOutOfMemory))
			}

			names := dynamicNames(t, path)
			for _, symbol := range symbols {
				if symbol != "" {
					assert.Empty(t, newerForm(names, symbol), "the library has a newer form of %s", symbol)
				}
			}

			symbols[Launch] += "Absent"
			_, err = Open(&symbols, []string{path})
			assert.ErrorIs(t, err, backend.ErrOldDriver)
		})
	}
}

func dynamicNames(t *testing.T, path string) []byte {
	library, err := elf.Open(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, library.Close()) }()
	names, err := library.Section(".dynstr").Data()
	require.NoError(t, err)
	return names
}
