package standin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	controls "github.com/eaglet/eaglet/internal/testkit/standin"
)

// Recorder returns a driver that runs no kernel, and only notes its calls. It skips the test unless EAGLET_TEST_STANDIN is set.
func Recorder(t testing.TB) *controls.Recorder {
	t.Helper()
	return controls.LoadRecorder(t, BuildRecorder)
}

// BuildRecorder compiles it, unless it is in the user's cache.
func BuildRecorder() (controls.Libraries, error) {
	files, source, symbols := ownSources("recorder"), kernels.Sources(), exported(&driver.CUDA)
	files["types.cuh"], files["args.cuh"] = source["types.cuh"], source["args.cuh"]
	files["copy_args.h"] = fmt.Sprintf("constexpr int Lanes = 32;\n#include \"types.cuh\"\nnamespace args {\n#include \"args.cuh\"\n}\n"+
		"using args::CopyArgs;\nconstexpr char CopyKernel[] = %q;\n", kernels.All[kernels.Copy].Name())
	for symbol := range strings.FieldsSeq(strings.Join(symbols, " ")) {
		files["idle.cc"] += fmt.Sprintf("extern \"C\" __attribute__((weak)) int %s() { return 0; }\n", symbol)
	}
	flags := []string{"-std=c++17", "-fPIC", "-fno-gnu-unique", "-O2", "-shared", "-s", "-Wl,-Bsymbolic", "-I.", "src/recorder/recorder.cc", "idle.cc"}
	path, err := cached("recorder", files, flags, func(dir string) error { return compile(dir, flags, "-o", libraryName) })
	return controls.Libraries{Driver: path, Symbols: symbols}, err
}
