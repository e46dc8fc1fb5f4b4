package standin

import (
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

//go:embed src
var sources embed.FS

type vendor struct {
	name    string
	lanes   int
	symbols *driver.Symbols
}

func (v vendor) flags(more ...string) []string {
	return append([]string{"-std=c++17", "-fPIC", "-fno-gnu-unique", fmt.Sprint("-DLANES=", v.lanes)}, more...)
}

func exported(symbols *driver.Symbols) []string { return append(driver.NCCLSymbols(), symbols[:]...) }

// buildDriver returns the path of a library that exports the vendor's symbols, NCCL's, and the test's controls.
func (v vendor) buildDriver() (string, error) {
	files := ownSources("driver")
	files["exports"] = "{ global: standin*; " + strings.Join(strings.Fields(strings.Join(exported(v.symbols), " ")), "; ") + "; local: *; };"
	flags := v.flags("-O1", "-shared", "-s", "-Wl,--version-script=exports,--no-undefined-version", "src/driver/"+v.name+".cc", "src/driver/nccl.cc")
	for _, dir := range filepath.SplitList(os.Getenv("EAGLET_TEST_NCCL_HEADERS")) {
		flags = append(flags, "-DREAL_NCCL_HEADER", "-isystem", dir)
	}
	return cached(v.name+"-driver", files, flags, func(dir string) error {
		return compile(dir, flags, "-o", libraryName)
	})
}

// buildChip returns the path of a library that runs the kernels.
func (v vendor) buildChip(edits []Edit) (string, error) {
	files, err := editedKernels(edits)
	if err != nil {
		return "", err
	}
	maps.Copy(files, ownSources("chip"))
	files["kernels.cc"] = fmt.Sprintf("#include \"src/chip/prelude.h\"\n#include %q\n", kernels.Main)
	flags := v.flags("-O2", "-march=native", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno",
		"-fvisibility=hidden", "-fcf-protection=none", "-I.")
	// A misaligned access faults on a GPU.
	kernelFlags := slices.Concat(flags, []string{"-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"})
	return cached(v.name+"-chip", files, kernelFlags, func(dir string) error {
		var compilers errgroup.Group
		compilers.Go(func() error { return compile(dir, flags, "-c", "src/chip/chip.cc", "-o", "chip.o") })
		objects := []string{"chip.o"}
		shards := min(runtime.GOMAXPROCS(0), 8)
		for shard := range shards {
			object := fmt.Sprintf("kernels%d.o", shard)
			objects = append(objects, object)
			compilers.Go(func() error {
				return compile(dir, kernelFlags, fmt.Sprint("-DSHARDS=", shards), fmt.Sprint("-DSHARD=", shard), "-c", "kernels.cc", "-o", object)
			})
		}
		if err := compilers.Wait(); err != nil {
			return err
		}
		return compile(dir, objects, "-shared", "-Wl,--no-undefined", "-o", libraryName)
	})
}

func editedKernels(edits []Edit) (map[string]string, error) {
	files := kernels.Sources()
	for _, edit := range edits {
		text, exists := files[edit.File]
		switch {
		case !exists:
			return nil, fmt.Errorf("the kernels have no file %s", edit.File)
		case edit.Old == "":
			files[edit.File] = edit.New
		case strings.Contains(text, edit.Old):
			files[edit.File] = strings.ReplaceAll(text, edit.Old, edit.New)
		default:
			return nil, fmt.Errorf("%s does not contain %q", edit.File, edit.Old)
		}
	}
	return files, nil
}

// ownSources returns the files of one library by their paths.
func ownSources(folder string) map[string]string {
	files := make(map[string]string)
	paths, _ := fs.Glob(sources, "src/"+folder+"/*") // which are embedded
	for _, path := range append(paths, "src/chip.h") {
		text, _ := sources.ReadFile(path)
		files[path] = string(text)
	}
	return files
}
