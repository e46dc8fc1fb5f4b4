package measure

import (
	"fmt"
	"runtime"
	"strings"
)

// A Machine describes where figures come from. Processor is empty if the system does not name it.
type Machine struct {
	Processor string `json:"processor"`
	CPUs      int    `json:"cpus"`
	OS        string `json:"os"`
	Arch      string `json:"arch"`
	Go        string `json:"go"`
}

// ThisMachine describes the current machine. It leaves out the host's name, so that a report can be shared.
func ThisMachine() Machine {
	return Machine{strings.TrimSpace(processor()), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version()}
}

func (m Machine) String() string {
	return strings.TrimPrefix(fmt.Sprintf("%s, %d CPUs, %s/%s", m.Processor, m.CPUs, m.OS, m.Arch), ", ")
}
