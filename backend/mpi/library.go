package mpi

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/dynlib"
	"github.com/eaglet/eaglet/internal/fault"
)

// A library is a loaded MPI. Its methods must not run concurrently, but any thread may call them.
type library struct {
	abi
	path       string
	module     uintptr
	rank, size int

	initialized, initThread, finalize, setErrhandler, commRank, commSize function
	isend, iprobe, getCount, irecv, test, errorString, abort             function
	heap

	// These take the results of calls, which would otherwise each be allocated.
	number int32
	status status
}

type function struct {
	name    string
	address uintptr
}

// A request is an MPI_Request, which may fill only the lower half.
type request uintptr

func (l *library) functions() map[string]*function {
	return map[string]*function{
		"MPI_Initialized": &l.initialized, "MPI_Init_thread": &l.initThread, "MPI_Finalize": &l.finalize,
		"MPI_Comm_set_errhandler": &l.setErrhandler, "MPI_Comm_rank": &l.commRank, "MPI_Comm_size": &l.commSize,
		"MPI_Isend": &l.isend, "MPI_Iprobe": &l.iprobe, "MPI_Get_count": &l.getCount, "MPI_Irecv": &l.irecv,
		"MPI_Test": &l.test, "MPI_Error_string": &l.errorString, "MPI_Abort": &l.abort,
	}
}

func openLibrary(path string) (*library, error) {
	module, err := dynlib.Open(path, true) // Open MPI's plug-ins may count on global symbols
	if err != nil {
		return nil, fault.Mark(backend.ErrNoLibrary, err)
	}
	l := &library{path: path, module: module}
	if err := l.bind(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s is no MPI library that can be used, since %w", path, err), dynlib.Close(module))
	}
	return l, nil
}

func (l *library) bind() (err error) {
	if l.abi, err = l.findABI(); err != nil {
		return err
	}
	for name, f := range l.functions() {
		if *f = (function{name, dynlib.Find(l.module, name)}); f.address == 0 {
			return fmt.Errorf("it lacks %s", name)
		}
	}
	for _, h := range []*handle{&l.world, &l.self, &l.bytes, &l.errorsReturn} {
		if h.symbol != "" {
			if h.value = dynlib.Find(l.module, h.symbol); h.value == 0 {
				return fmt.Errorf("it lacks %s", h.symbol)
			}
		}
	}
	l.heap = newHeap()
	return nil
}

func (l *library) findABI() (abi, error) {
	// A library with an ABI of its own may have this function too, and gives -1.
	if getVersion := dynlib.Find(l.module, "MPI_Abi_get_version"); getVersion != 0 {
		var major, minor int32
		dynlib.Call(getVersion, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
		if major == 1 {
			return standardABI, nil
		} else if major > 1 {
			return abi{}, fmt.Errorf("it has version %d.%d of the standard ABI, not 1", major, minor)
		}
	}
	switch {
	case dynlib.Find(l.module, openMPIABI.world.symbol) != 0:
		return openMPIABI, nil
	case dynlib.Find(l.module, "MPIR_Dup_fn") != 0: // MPICH's mpi.h names it, so all with that ABI have it
		return mpichABI, nil
	}
	return abi{}, errors.New("its ABI is not MPICH's, Open MPI's or the standard one")
}

//go:uintptrescapes
func (l *library) call(f function, args ...uintptr) error {
	code := int32(dynlib.Call(f.address, args...))
	if code == 0 {
		return nil
	}
	var text [maxErrorString]byte
	dynlib.Call(l.errorString.address, uintptr(code), uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&l.number)))
	cause, _, _ := bytes.Cut(text[:], []byte{0})
	return fmt.Errorf("%s failed with code %d (%s)", f.name, code, strings.Join(strings.Fields(string(cause)), " "))
}

func (l *library) start() error {
	if err := l.call(l.initialized, uintptr(unsafe.Pointer(&l.number))); err != nil {
		return err
	} else if l.number != 0 {
		return errors.New("other code in this process has started MPI")
	}
	if err := l.call(l.initThread, 0, 0, uintptr(l.threadSerialized), uintptr(unsafe.Pointer(&l.number))); err != nil {
		return err
	} else if int(l.number) < l.threadSerialized {
		return fmt.Errorf("%s was built without MPI_THREAD_SERIALIZED", l.path)
	}
	var rank, size int32
	err := errors.Join(
		l.call(l.setErrhandler, l.world.value, l.errorsReturn.value),
		l.call(l.setErrhandler, l.self.value, l.errorsReturn.value),
		l.call(l.commRank, l.world.value, uintptr(unsafe.Pointer(&rank))),
		l.call(l.commSize, l.world.value, uintptr(unsafe.Pointer(&size))))
	l.rank, l.size = int(rank), int(size)
	return err
}

// finish finalizes MPI, and also unloads MPICH. MPICH disconnects from its launcher only in a C exit handler, and
// without that the launcher kills the ranks that are still running. Go never runs exit handlers, but unloading does.
func (l *library) finish() error {
	callable.Store(nil)
	if err := l.call(l.finalize); err != nil {
		return err
	}
	if finished.Store(true); l.name == openMPIABI.name {
		return nil
	}
	return dynlib.Close(l.module)
}

func (l *library) startSend(t *transfer, to int) error {
	return l.call(l.isend, t.data.address(), uintptr(len(t.data)), l.bytes.value, uintptr(to), uintptr(t.tag),
		l.world.value, uintptr(unsafe.Pointer(&t.request)))
}

func (l *library) startReceive(t *transfer, from int) error {
	return l.call(l.irecv, t.data.address(), uintptr(len(t.data)), l.bytes.value, uintptr(from), uintptr(t.tag),
		l.world.value, uintptr(unsafe.Pointer(&t.request)))
}

// An envelope describes a message that waits to be received.
type envelope struct {
	from, length int
	tag          tag
}

func (l *library) probe() (e envelope, found bool, err error) {
	err = l.call(l.iprobe, uintptr(l.anySource), uintptr(l.anyTag), l.world.value,
		uintptr(unsafe.Pointer(&l.number)), uintptr(unsafe.Pointer(&l.status)))
	if err != nil || l.number == 0 {
		return e, false, err
	}
	err = l.call(l.getCount, uintptr(unsafe.Pointer(&l.status)), l.bytes.value, uintptr(unsafe.Pointer(&l.number)))
	return envelope{int(l.status.fields[l.sourceField]), int(l.number), tag(l.status.fields[l.tagField])}, err == nil, err
}

func (l *library) finished(t *transfer) (bool, error) {
	err := l.call(l.test, uintptr(unsafe.Pointer(&t.request)), uintptr(unsafe.Pointer(&l.number)), uintptr(unsafe.Pointer(&l.status)))
	return err == nil && l.number != 0, err
}
