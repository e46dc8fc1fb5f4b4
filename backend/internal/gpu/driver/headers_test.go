package driver

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// vendorNames has CUDA's name and HIP's for each constant of functions.go, where they have one.
var vendorNames = map[string][2]string{
	"CodeOutOfMemory":          {"CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory"},
	"CodeOldDriver":            {"", "hipErrorInsufficientDriver"},
	"CodeNoDevice":             {"CUDA_ERROR_NO_DEVICE", "hipErrorNoDevice"},
	"CodeStubLibrary":          {"CUDA_ERROR_STUB_LIBRARY", ""},
	"CodeInvalidImage":         {"CUDA_ERROR_INVALID_IMAGE", ""},
	"CodeNoBinaryForChip":      {"CUDA_ERROR_NO_BINARY_FOR_GPU", ""},
	"CodeInvalidSource":        {"CUDA_ERROR_INVALID_SOURCE", ""},
	"StreamNonBlocking":        {"CU_STREAM_NON_BLOCKING", "hipStreamNonBlocking"},
	"EventWithoutTiming":       {"CU_EVENT_DISABLE_TIMING", "hipEventDisableTiming"},
	"CaptureThisThread":        {"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL", "hipStreamCaptureModeThreadLocal"},
	"MultiprocessorsInCUDA":    {"CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT", ""},
	"MultiprocessorsInHIP":     {"", "hipDeviceAttributeMultiprocessorCount"},
	"AttributeMostSharedBytes": {"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES", ""},
}

// A binding is what we believe of a vendor's header.
type binding struct {
	header     string
	symbols    Symbols
	signatures [functionCount]string
	// constants has our values by the vendor's names.
	constants map[string]string
}

// headerBinding returns a vendor's binding, and the folder of its header.
func headerBinding(t *testing.T, vendor string) (b binding, dir string) {
	variable := "EAGLET_TEST_" + vendor + "_HEADERS"
	b, column := binding{"cuda.h", CUDA, Signatures, map[string]string{}}, 0
	if vendor == "HIP" {
		b.header, b.symbols, column = "hip/hip_runtime_api.h", HIP, 1
	}
	if dir = os.Getenv(variable); dir == "" {
		t.Skipf("install clang-22, and set %s to the folder with %s", variable, b.header)
	}
	for ours, value := range ownConstants(t) {
		if name := vendorNames[ours][column]; name != "" {
			b.constants[name] = value
		}
	}
	return b, dir
}

// ownConstants reads the source, so that a new constant cannot escape the check.
func ownConstants(t *testing.T) map[string]string {
	file, err := parser.ParseFile(token.NewFileSet(), "functions.go", nil, 0)
	require.NoError(t, err)
	values := make(map[string]string)
	for n := range ast.Preorder(file) {
		if spec, ok := n.(*ast.ValueSpec); ok {
			for i, value := range spec.Values {
				if literal, ok := value.(*ast.BasicLit); ok {
					values[spec.Names[i].Name] = literal.Value
				}
			}
		}
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(vendorNames)), slices.Collect(maps.Keys(values)))
	return values
}

// Revised functions have suffixes, which sort by age: _v2 for CUDA, and R0600 for HIP.
const suffixPattern = `(_v\d|R\d{4})`

func plainName(symbol string) string {
	return regexp.MustCompile(suffixPattern+"$").ReplaceAllString(symbol, "")
}

// newerForm searches text, which unlike a syntax tree has what the preprocessor would leave out.
func newerForm(text []byte, symbol string) string {
	const tooNew = "cuEventElapsedTime_v2" // which drivers for CUDA 12.0 lack
	for _, form := range regexp.MustCompile(plainName(symbol)+suffixPattern).FindAll(text, -1) {
		if string(form) > symbol && string(form) != tooNew {
			return string(form)
		}
	}
	return ""
}

// probes has the compiler show what each plain name stands for, and whether each constant is right.
func (b binding) probes() string {
	var text strings.Builder
	for _, symbol := range b.symbols {
		if symbol != "" {
			fmt.Fprintf(&text, "void *probe_%s = %s;\n", symbol, plainName(symbol))
		}
	}
	for name, value := range b.constants {
		fmt.Fprintf(&text, "char probe_%s[1 + (%[1]s == %s)];\n", name, value)
	}
	return text.String()
}

func (b binding) mistakes(t *testing.T, dir string) (found []string) {
	text, err := os.ReadFile(filepath.Join(dir, b.header))
	require.NoError(t, err)
	all := parseC(t, dir, b.header, b.probes())
	for f, symbol := range b.symbols {
		if symbol == "" {
			continue
		}
		if meant := all["probe_"+symbol].referenced(); meant != symbol {
			found = append(found, fmt.Sprintf("%s stands for %s", plainName(symbol), meant))
		} else if signature := all.signature(all[symbol]); signature != b.signatures[f] {
			found = append(found, fmt.Sprintf("%s is %s", symbol, signature))
		}
		if newer := newerForm(text, symbol); newer != "" {
			found = append(found, fmt.Sprintf("%s is newer than %s", newer, symbol))
		}
	}
	for name, value := range b.constants {
		if all["probe_"+name].Type.QualType != "char[2]" {
			found = append(found, fmt.Sprintf("%s is not %s", name, value))
		}
	}
	return found
}

func TestBindingsMatchTheHeaders(t *testing.T) {
	for _, vendor := range []string{"CUDA", "HIP"} {
		t.Run(vendor, func(t *testing.T) {
			b, dir := headerBinding(t, vendor)
			assert.Empty(t, b.mistakes(t, dir))
		})
	}
}

func TestWrongCUDABindingsAreFound(t *testing.T) {
	b, dir := headerBinding(t, "CUDA")
	b.symbols[Free] = "cuMemFree"
	b.signatures[Alloc] = "i:pi"
	b.constants["CUDA_ERROR_NO_DEVICE"] = "101"
	assert.ElementsMatch(t, []string{
		"cuMemFree stands for cuMemFree_v2", "cuMemFree_v2 is newer than cuMemFree",
		"cuMemAlloc_v2 is i:pz", "CUDA_ERROR_NO_DEVICE is not 101",
	}, b.mistakes(t, dir))
}

func TestWrongHIPBindingsAreFound(t *testing.T) {
	b, dir := headerBinding(t, "HIP")
	b.symbols[Instantiate] = "hipGraphInstantiate"
	b.signatures[ErrorNameResult] = "i:i"
	b.constants["hipStreamNonBlocking"] = "0"
	assert.ElementsMatch(t, []string{
		"hipGraphInstantiate is i:ppppz", "hipGetErrorName is p:i", "hipStreamNonBlocking is not 0",
	}, b.mistakes(t, dir))
}
