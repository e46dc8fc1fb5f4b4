package gpu

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/internal/dynlib"
)

// A device is a card with its kernels and one stream. After a call has failed, what
// the card holds is unknown, so it makes no more but to close.
type device struct {
	driver *driver.Driver
	card
	context, stream uintptr
	kernels         []uintptr
	// image stays, since a driver may load a kernel from it at first use.
	image   []byte
	created []driverObject
	entered bool
	failure error
}

// A driverObject is something that the driver must be given back.
type driverObject struct {
	destroy driver.Function
	handle  uintptr
}

// call must be made within [device.run].
//
//go:uintptrescapes
func (d *device) call(f driver.Function, args ...uintptr) {
	if d.failure == nil {
		d.failure = d.driver.Call(f, args...)
	}
}

// make calls a function whose first parameter receives something to destroy at closing.
//
//go:uintptrescapes
func (d *device) make(create, destroy driver.Function, args ...uintptr) uintptr {
	handle := new(uintptr)
	switch at := unsafe.Pointer(handle); len(args) {
	case 1:
		d.call(create, uintptr(at), args[0])
	case 2:
		d.call(create, uintptr(at), args[0], args[1])
	}
	if d.failure == nil {
		d.created = append(d.created, driverObject{destroy, *handle})
	}
	return *handle
}

// run makes the card current for work. Drivers keep that with the thread, which Go would otherwise change.
func (d *device) run(work func()) {
	if d.entered {
		work()
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d.entered = true
	defer func() { d.entered = false }()
	if d.failure == nil {
		d.failure = d.makeCurrent()
	}
	work()
}

func (d *device) makeCurrent() error {
	if d.driver.Has(driver.SetContext) {
		return d.driver.Call(driver.SetContext, d.context)
	}
	return d.driver.Call(driver.SetDevice, uintptr(d.index))
}

// destroy gives objects back, the last first, whatever has failed.
func (d *device) destroy(objects []driverObject) (err error) {
	for _, o := range slices.Backward(objects) {
		err = errors.Join(err, d.driver.Call(o.destroy, o.handle))
	}
	return err
}

// open makes the stream, and loads the kernels from the image, or else from the vendor's fallback.
func (b *Backend) open(sharedBytes int) {
	d := &b.device
	if d.driver.Has(driver.RetainContext) {
		if d.call(driver.RetainContext, uintptr(unsafe.Pointer(&d.context)), uintptr(d.handle)); d.failure == nil {
			d.created = append(d.created, driverObject{driver.ReleaseContext, uintptr(d.handle)})
		}
	}
	d.run(func() {
		d.stream = d.make(driver.NewStream, driver.DestroyStream, driver.StreamNonBlocking)
		before := len(d.created)
		d.loadKernels(sharedBytes)
		refusal := d.failure
		if b.vendor.Fallback == nil || !slices.Contains(imageRefusals, codeOf(refusal)) {
			return
		}
		name := b.vendor.Fallback(int(d.version))
		if name == "" || name == d.card.image {
			return
		}
		b.logger.Warn("the driver refused the kernels for this chip, and compiles its own, which may take minutes", "cause", refusal, "card", d.Name)
		d.failure, d.created = d.destroy(d.created[before:]), d.created[:before]
		if d.failure == nil {
			d.image, d.failure = b.vendor.readImage(name)
		}
		if d.failure == nil {
			d.loadKernels(sharedBytes)
		}
		if d.failure != nil {
			d.failure = errors.Join(refusal, d.failure)
		}
	})
}

var imageRefusals = []int{driver.CodeInvalidImage, driver.CodeNoBinaryForChip, driver.CodeInvalidSource}

// loadKernels finds them all, since a driver may refuse the image only then.
func (d *device) loadKernels(sharedBytes int) {
	module := d.make(driver.LoadModule, driver.UnloadModule, uintptr(unsafe.Pointer(&d.image[0])))
	d.kernels = make([]uintptr, len(kernels.All))
	for i, entry := range kernels.All {
		name := []byte(entry.Name() + "\x00")
		d.call(driver.FindKernel, uintptr(unsafe.Pointer(&d.kernels[i])), module, uintptr(unsafe.Pointer(&name[0])))
		if d.driver.Has(driver.SetKernelAttribute) {
			d.call(driver.SetKernelAttribute, d.kernels[i], driver.AttributeMostSharedBytes, uintptr(sharedBytes))
		}
	}
}

// claim allocates a fraction of the card, or by default most of what is free.
func (d *device) claim(fraction float64) (claimed span, err error) {
	const defaultShare, least = 0.9, 16 << 20
	d.run(func() {
		var free, total int64
		d.call(driver.MemoryInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
		size := max(cmp.Or(int64(fraction*float64(total)), int64(defaultShare*float64(free))), least) / alignment * alignment
		if d.failure == nil && size <= free {
			claimed = span{uint64(d.make(driver.Alloc, driver.Free, uintptr(size))), int(size)}
		}
		if err = d.failure; err == nil && size > free || codeOf(err) == driver.CodeOutOfMemory {
			err = &backend.MemoryError{Needed: size, Free: free}
		}
	})
	return claimed, err
}

// A pinned is host memory that the card can read and write, at the same address.
type pinned struct {
	address uintptr
	bytes   []byte
}

// pin returns nothing if the device has failed.
func (d *device) pin(size int) (p pinned) {
	d.run(func() { p.address = d.make(driver.AllocHost, driver.FreeHost, uintptr(size), 0) })
	if d.failure == nil {
		p.bytes = dynlib.Bytes(p.address, size)
	}
	return p
}

// close waits for the stream, and destroys all that was made, whatever has failed before.
func (d *device) close() error {
	var faults []error
	failed := d.failure != nil
	d.failure = nil
	d.run(func() {
		if d.stream != 0 {
			faults = append(faults, d.driver.Call(driver.SyncStream, d.stream))
		}
		faults = append(faults, d.destroy(d.created))
	})
	d.created, d.image, d.failure = nil, nil, errClosed
	if failed { // which was reported, and may have made every call since fail
		return nil
	}
	return errors.Join(faults...)
}
