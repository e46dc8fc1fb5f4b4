package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

var clangLog = logFormat{
	heading:    "Function Name: ",
	registers:  regexp.MustCompile(` [VA]GPRs: (\d+)`),
	stackBytes: regexp.MustCompile(`ScratchSize \[bytes/lane\]: (\d+)`),
	spills:     regexp.MustCompile(`[SV]GPRs Spill: (\d+)`),
}

func compileHIP(sources map[string]string, chip string) (image, error) {
	dir, err := os.MkdirTemp("", "eaglet-hip")
	if err != nil {
		return image{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	for name, text := range sources {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return image{}, err
		}
	}
	if err := os.WriteFile(filepath.Join(dir, "eaglet.hip"), []byte(program("prelude_amd.cuh")), 0o644); err != nil {
		return image{}, err
	}
	built := image{file: chip + ".hsaco"}
	clang := exec.Command("clang++-22", "-x", "hip", "-std=c++17", "-O3", "--offload-arch="+chip,
		"--offload-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-nogpulib", "-mcode-object-version=5", "-fuse-cuid=none",
		"-ffp-contract=off", "-fno-gpu-flush-denormals-to-zero", "-fhip-fp32-correctly-rounded-divide-sqrt",
		"-Rpass-analysis=kernel-resource-usage", "-fno-caret-diagnostics", "eaglet.hip", "-o", built.file)
	clang.Dir = dir
	log, err := clang.CombinedOutput()
	if err != nil {
		return image{}, fmt.Errorf("%w\n%s", err, log)
	}
	if built.usage, err = clangLog.parse(string(log)); err != nil {
		return image{}, err
	}
	built.code, err = os.ReadFile(filepath.Join(dir, built.file))
	return built, err
}
