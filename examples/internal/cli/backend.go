package cli

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/cuda"
	"github.com/eaglet/eaglet/backend/hip"
)

// A vendor is a kind of GPU backend, whose errors begin with its name.
type vendor struct {
	name string
	open func(backend.GPUOptions) (backend.Backend, error)
}

// A backendChoice holds the values of the backend flags.
type backendChoice struct {
	name string
	cpu  cpu.Options
	gpu  backend.GPUOptions
}

func (c *backendChoice) declare() {
	flag.StringVar(&c.name, "backend", "auto", "where to run: cuda, hip, cpu or auto; auto tries them in that order, and skips a vendor with no\n"+
		"usable GPU, but stops with an error if a GPU fails")
	flag.IntVar(&c.cpu.Threads, "threads", 0, "the CPU threads for each rank; implies -backend cpu (default: all cores, divided between the ranks)")
	flag.IntVar(&c.gpu.Device, "device", 0, "the `index` of the GPU, or of the first GPU of several; requires a GPU")
	flag.Float64Var(&c.gpu.MemoryFraction, "gpu-memory", 0, "the `fraction` of the GPU's memory to use; requires a GPU (default: 0.9 of what is free)")
	flag.BoolVar(&c.gpu.NoGraphs, "no-graphs", false, "launch each GPU kernel by itself instead of replaying graphs; requires a GPU")
}

// openDevice opens one rank's backend. With announce, it prints what auto chose and why on standard error.
func (m *Model) openDevice(at localRank, announce bool) (backend.Backend, error) {
	choice := m.backend
	choice.gpu.Logger, choice.cpu.Threads = warnings(os.Stderr), at.threads(choice.cpu.Threads)
	b, reason, err := choice.open([]vendor{at.onCard(vendor{"cuda", cuda.New}, cuda.Devices), at.onCard(vendor{"hip", hip.New}, hip.Devices)}, IsSet)
	if err == nil && announce && choice.name == "auto" {
		fmt.Fprintln(os.Stderr, "backend:", reason)
	}
	return b, err
}

// RepackAtOnce sets [cpu.Options.RepackAtOnce] for the backends that are opened later.
func (m *Model) RepackAtOnce() { m.backend.cpu.RepackAtOnce = true }

// Threads returns the value of -threads, which is 0 for all.
func (m *Model) Threads() int { return m.backend.cpu.Threads }

// open opens the chosen backend. reason says what auto chose, and why.
func (c backendChoice) open(vendors []vendor, isSet func(flag string) bool) (b backend.Backend, reason string, err error) {
	gpuFlag := ""
	for _, name := range []string{"device", "gpu-memory", "no-graphs"} {
		if isSet(name) {
			gpuFlag = "-" + name
		}
	}
	named := slices.IndexFunc(vendors, func(v vendor) bool { return v.name == c.name })
	switch {
	case named < 0 && c.name != "auto" && c.name != "cpu":
		return nil, "", fmt.Errorf("-backend is %q; the choices are auto, cpu, cuda and hip", c.name)
	case c.gpu.Device < 0:
		return nil, "", fmt.Errorf("-device is %d; it must not be negative", c.gpu.Device)
	case isSet("gpu-memory") && !(c.gpu.MemoryFraction > 0 && c.gpu.MemoryFraction <= 1):
		return nil, "", fmt.Errorf("-gpu-memory is %v; it must be above 0 and at most 1", c.gpu.MemoryFraction)
	case gpuFlag != "" && isSet("threads"):
		return nil, "", fmt.Errorf("-threads is for the CPU and %s for a GPU; give only one", gpuFlag)
	case gpuFlag != "" && c.name == "cpu":
		return nil, "", fmt.Errorf("%s is for a GPU, not for -backend cpu", gpuFlag)
	case named >= 0 && isSet("threads"):
		return nil, "", fmt.Errorf("-threads is for the CPU, not for -backend %s", c.name)
	case named >= 0:
		b, err = vendors[named].open(c.gpu)
		return b, "", err
	case c.name == "cpu" || isSet("threads"):
		return c.openCPU("cpu, as -threads was given")
	}
	return c.openFirst(vendors, gpuFlag)
}

// openFirst skips vendors that have no usable card. A card that is present but fails is an error.
func (c backendChoice) openFirst(vendors []vendor, gpuFlag string) (backend.Backend, string, error) {
	var passed []string
	for _, v := range vendors {
		b, err := v.open(c.gpu)
		if err == nil {
			return b, strings.Join(slices.Insert(passed, 0, v.name+", which has a usable card"), "; "), nil
		}
		if !meansNoCard(err) {
			return nil, "", suggestCPU(err)
		}
		passed = append(passed, "not "+v.name+" ("+strings.TrimPrefix(firstCause(err), v.name+": ")+")")
	}
	if gpuFlag != "" {
		return nil, "", fmt.Errorf("%s asks for a GPU, but none can be used: %s", gpuFlag, strings.Join(passed, "; "))
	}
	return c.openCPU("cpu; " + strings.Join(passed, "; "))
}

func (c backendChoice) openCPU(reason string) (backend.Backend, string, error) {
	b, err := cpu.New(c.cpu)
	if err != nil {
		return nil, "", err
	}
	return b, reason, nil
}

func meansNoCard(err error) bool {
	return errors.Is(err, backend.ErrNoLibrary) || errors.Is(err, backend.ErrNoDevice) ||
		errors.Is(err, backend.ErrOldDriver) || errors.Is(err, backend.ErrUnsupportedChip)
}

// firstCause shortens an error to one line. The error for a missing library has a cause for each file name
// tried, and only the first is kept.
func firstCause(err error) string {
	text := strings.Join(strings.Fields(err.Error()), " ")
	if errors.Is(err, backend.ErrNoLibrary) {
		text, _, _ = strings.Cut(text, "; ")
	}
	return text
}

func suggestCPU(err error) error { return fmt.Errorf("%w; -backend cpu runs without the card", err) }

// explainCard suggests -backend cpu if the error comes from a card.
func explainCard(err error) error {
	if errors.As(err, new(*backend.MemoryError)) || errors.As(err, new(*backend.DriverError)) {
		return suggestCPU(err)
	}
	return err
}
