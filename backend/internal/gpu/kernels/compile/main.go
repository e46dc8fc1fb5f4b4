// Compile builds the kernels for every chip of one vendor, without a GPU. It fails if a
// kernel spills registers or uses a stack.
//
// CUDA needs NVRTC 12.9.86 in the lib folder of EAGLET_CUDA_HOME. HIP needs clang++-22 and lld-22.
//
// Each set of images adds 4 MB to the history, so commit them seldom. CI compares their bytes, and for some code
// NVRTC's output varies from run to run. Generate a few times to see that nothing changes, and pin what
// varies with inline PTX, as loadShared does.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// An image is the kernels as compiled for one chip.
type image struct {
	file string
	code []byte
	// usage is by kernel. It is nil for PTX, whose registers the driver assigns.
	usage map[string]usage
}

type vendor struct {
	chips   []string
	compile func(sources map[string]string, chip string) (image, error)
}

var vendors = map[string]vendor{
	"cuda": {[]string{"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120", "compute_80"}, compileCUDA},
	"hip":  {[]string{"gfx942", "gfx950"}, compileHIP},
}

func main() {
	name := flag.String("vendor", "", "cuda or hip")
	out := flag.String("out", "", "the folder of the images")
	chips := flag.String("chips", "", "only these chips, with commas between; leaves "+kernels.HashFile+" alone")
	check := flag.Bool("check", false, "compare with the folder instead of writing to it")
	verbose := flag.Bool("v", false, "print each kernel's registers")
	flag.Parse()
	v, known := vendors[*name]
	if !known || *out == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	report := io.Discard
	if *verbose {
		report = os.Stdout
	}
	if err := run(v, *chips, folder{*out, *check}, report); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(v vendor, only string, out folder, report io.Writer) error {
	chips := v.chips
	if only != "" {
		chips = strings.Split(only, ",")
	}
	images, err := v.compileAll(chips)
	if err != nil {
		return err
	}
	var faults []error
	for i, image := range images {
		if image.usage != nil {
			faults = append(faults, reviewUsage(chips[i], image.usage, report))
		}
	}
	if err := errors.Join(faults...); err != nil {
		return err
	}
	for _, image := range images {
		faults = append(faults, out.put(image.file+".gz", image.code))
	}
	if err := errors.Join(faults...); err != nil || only != "" {
		return err
	}
	return out.put(kernels.HashFile, []byte(kernels.SourceHash()))
}

func (v vendor) compileAll(chips []string) ([]image, error) {
	for _, chip := range chips {
		if !slices.Contains(v.chips, chip) {
			return nil, fmt.Errorf("%q is not among %s", chip, strings.Join(v.chips, ", "))
		}
	}
	sources := kernels.Sources()
	images := make([]image, len(chips))
	var compilers errgroup.Group
	compilers.SetLimit(runtime.GOMAXPROCS(0))
	for i, chip := range chips {
		compilers.Go(func() (err error) {
			if images[i], err = v.compile(sources, chip); err != nil {
				return fmt.Errorf("%s: %w", chip, err)
			}
			return nil
		})
	}
	return images, compilers.Wait()
}

// program is the text that is compiled.
func program(prelude string) string {
	return fmt.Sprintf("#include %q\n#include %q\n", prelude, kernels.Main)
}
