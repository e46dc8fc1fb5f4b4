package main

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/eaglet/eaglet/internal/dynlib"
)

// Another release would give other bytes.
const nvrtcLibrary = "libnvrtc.so.12.9.86"

var ptxasLog = logFormat{
	heading:    "Function properties for ",
	registers:  regexp.MustCompile(`Used (\d+) registers`),
	stackBytes: regexp.MustCompile(`(\d+) bytes stack frame`),
	spills:     regexp.MustCompile(`(\d+) bytes spill stores`),
}

// nvrtc is NVIDIA's compiler. Its functions return 0 for success.
type nvrtc struct {
	create          func(program *uintptr, source, name string, headerCount int32, headers, headerNames []*byte) int32
	compile         func(program uintptr, optionCount int32, options []*byte) int32
	destroy         func(program *uintptr) int32
	log, cubin, ptx output
}

// An output is a pair of functions that fetch one result of a program.
type output struct {
	size func(program uintptr, size *uint64) int32
	copy func(program uintptr, buffer []byte) int32
}

var openNVRTC = sync.OnceValues(func() (*nvrtc, error) {
	home := os.Getenv("EAGLET_CUDA_HOME")
	if home == "" {
		return nil, errors.New("set EAGLET_CUDA_HOME to a folder with lib/" + nvrtcLibrary)
	}
	n := new(nvrtc)
	return n, dynlib.Bind(filepath.Join(home, "lib", nvrtcLibrary), map[string]any{
		"nvrtcCreateProgram": &n.create, "nvrtcCompileProgram": &n.compile, "nvrtcDestroyProgram": &n.destroy,
		"nvrtcGetProgramLogSize": &n.log.size, "nvrtcGetProgramLog": &n.log.copy,
		"nvrtcGetCUBINSize": &n.cubin.size, "nvrtcGetCUBIN": &n.cubin.copy,
		"nvrtcGetPTXSize": &n.ptx.size, "nvrtcGetPTX": &n.ptx.copy,
	})
})

func compileCUDA(sources map[string]string, chip string) (image, error) {
	n, err := openNVRTC()
	if err != nil {
		return image{}, err
	}
	names := slices.Sorted(maps.Keys(sources))
	var headers []string
	for _, name := range names {
		headers = append(headers, sources[name])
	}
	var handle uintptr
	if code := n.create(&handle, program("prelude_cuda.cuh"), "eaglet.cu", int32(len(names)), cStrings(headers), cStrings(names)); code != 0 {
		return image{}, fmt.Errorf("nvrtcCreateProgram returned %d", code)
	}
	defer n.destroy(&handle)

	// A result from a driver's cache would come without the assembler's report.
	options := []string{"--gpu-architecture=" + chip, "--std=c++17", "--fmad=false", "--no-cache", "--ptxas-options=-v"}
	code := n.compile(handle, int32(len(options)), cStrings(options))
	log, err := n.log.fetchText(handle)
	if code != 0 || err != nil {
		return image{}, errors.Join(fmt.Errorf("nvrtcCompileProgram returned %d\n%s", code, log), err)
	}
	if strings.HasPrefix(chip, "compute_") {
		text, err := n.ptx.fetchText(handle)
		return image{file: chip + ".ptx", code: text}, err
	}
	built := image{file: chip + ".cubin"}
	if built.usage, err = ptxasLog.parse(string(log)); err != nil {
		return image{}, err
	}
	built.code, err = n.cubin.fetch(handle)
	return built, err
}

func (o output) fetch(program uintptr) ([]byte, error) {
	var size uint64
	if code := o.size(program, &size); code != 0 || size == 0 {
		return nil, fmt.Errorf("NVRTC has no output (%d)", code)
	}
	buffer := make([]byte, size)
	if code := o.copy(program, buffer); code != 0 {
		return nil, fmt.Errorf("NVRTC did not hand over its output (%d)", code)
	}
	return buffer, nil
}

func (o output) fetchText(program uintptr) ([]byte, error) {
	text, err := o.fetch(program)
	return bytes.TrimRight(text, "\x00"), err
}

func cStrings(texts []string) []*byte {
	pointers := make([]*byte, len(texts))
	for i, text := range texts {
		pointers[i] = &append([]byte(text), 0)[0]
	}
	return pointers
}
