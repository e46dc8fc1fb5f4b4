package gpu

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

// A Vendor holds all that differs between CUDA and HIP.
type Vendor struct {
	Name      string
	Symbols   *driver.Symbols
	Libraries []string
	// LinkLibraries are those of NCCL or RCCL.
	LinkLibraries []string
	Lanes         int
	// Environment has variables that are set before the driver loads, unless the user has set them.
	Environment map[string]string
	// Multiprocessors is the attribute that counts them.
	Multiprocessors uintptr
	// Images holds the compiled kernels, in gzip.
	Images fs.FS
	// Fit names a chip and the file of its kernels, or says why it cannot run under this version of the driver.
	Fit func(major, minor, version int) (chip, image string, unusable error)
	// Fallback, if set, names the file to try when this version of the driver refuses that one, or returns "".
	Fallback func(version int) string
	// Version spells out the driver's number.
	Version func(version int) string
}

// A card is a device as the driver lists it.
type card struct {
	backend.GPU
	index   int
	handle  int32
	image   string
	version int32
	// multiprocessors sizes some grids. No result depends on it.
	multiprocessors int32
}

// Devices lists the vendor's cards. With none, it returns [backend.ErrNoDevice].
func (v *Vendor) Devices(library string) ([]backend.GPU, error) {
	_, cards, err := v.start(library)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.Name, err)
	}
	devices := make([]backend.GPU, len(cards))
	for i, c := range cards {
		devices[i] = c.GPU
	}
	return devices, nil
}

func (v *Vendor) start(library string) (*driver.Driver, []card, error) {
	libraries := v.Libraries
	if library != "" {
		libraries = []string{library}
	}
	// In a capture, NCCL would otherwise register all of a backend's memory with its peers, to spare
	// small messages a copy. That has been seen to hang. It is set here, before the driver has threads.
	setDefault("NCCL_GRAPH_REGISTER", "0")
	for name, value := range v.Environment {
		setDefault(name, value)
	}
	d, err := driver.Open(v.Symbols, libraries)
	if err != nil {
		return nil, nil, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var count, version int32
	if err := cmp.Or(d.Call(driver.Init, 0), d.Call(driver.DeviceCount, uintptr(unsafe.Pointer(&count))), d.Call(driver.Version, uintptr(unsafe.Pointer(&version)))); err != nil {
		return nil, nil, explainStart(err)
	}
	if count <= 0 {
		return nil, nil, backend.ErrNoDevice
	}
	cards := make([]card, count)
	for i := range cards {
		cards[i] = card{index: i, version: version}
		if err := v.describe(d, &cards[i]); err != nil {
			return nil, nil, err
		}
	}
	return d, cards, nil
}

func setDefault(variable, value string) {
	if _, set := os.LookupEnv(variable); !set {
		_ = os.Setenv(variable, value) // which purego passes on to C, and which fails only for a bad name
	}
}

func explainStart(err error) error {
	switch codeOf(err) {
	case driver.CodeNoDevice:
		return fmt.Errorf("%w (%w)", backend.ErrNoDevice, err)
	case driver.CodeStubLibrary:
		return fmt.Errorf("%w, but only a stub for linking (%w)", backend.ErrNoLibrary, err)
	case driver.CodeOldDriver:
		return fmt.Errorf("%w (%w)", backend.ErrOldDriver, err)
	}
	return err
}

func codeOf(err error) int {
	if failure, ok := errors.AsType[*backend.DriverError](err); ok {
		return failure.Code
	}
	return 0
}

func (v *Vendor) describe(d *driver.Driver, c *card) error {
	if err := d.Call(driver.DeviceGet, uintptr(unsafe.Pointer(&c.handle)), uintptr(c.index)); err != nil {
		return err
	}
	var name [256]byte
	var major, minor int32
	err := cmp.Or(
		d.Call(driver.DeviceName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(c.handle)),
		d.Call(driver.DeviceMemory, uintptr(unsafe.Pointer(&c.Memory)), uintptr(c.handle)),
		d.Call(driver.DeviceCapability, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)), uintptr(c.handle)),
		d.Call(driver.DeviceAttribute, uintptr(unsafe.Pointer(&c.multiprocessors)), v.Multiprocessors, uintptr(c.handle)))
	text, _, _ := bytes.Cut(name[:], []byte{0})
	c.Name = string(text)
	c.Chip, c.image, c.Unusable = v.Fit(int(major), int(minor), int(c.version))
	return err
}

// readImage ends the image with a zero, which one in text needs.
func (v *Vendor) readImage(name string) ([]byte, error) {
	packed, err := fs.ReadFile(v.Images, "images/"+name+".gz")
	if err != nil {
		return nil, err
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	image, err := io.ReadAll(unpacker)
	return append(image, 0), err
}
