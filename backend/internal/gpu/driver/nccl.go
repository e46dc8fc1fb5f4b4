package driver

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/dynlib"
)

type ncclFunction int

const (
	ncclGetVersion ncclFunction = iota
	ncclGetUniqueID
	ncclInit
	ncclStatus
	ncclDestroy
	ncclAbort
	ncclGroupStart
	ncclGroupEnd
	ncclSend
	ncclReceive
	ncclAllGather
	ncclErrorString
	ncclLastError
)

// ncclFunctions are spelled as [Signatures] are, and RCCL has them under the same names.
var ncclFunctions = [...]struct{ symbol, signature string }{
	ncclGetVersion:  {"ncclGetVersion", "i:p"},
	ncclGetUniqueID: {"ncclGetUniqueId", "i:p"},
	ncclInit:        {"ncclCommInitRankConfig", "i:pi(struct ncclUniqueId)ip"},
	ncclStatus:      {"ncclCommGetAsyncError", "i:pp"},
	ncclDestroy:     {"ncclCommDestroy", "i:p"},
	ncclAbort:       {"ncclCommAbort", "i:p"},
	ncclGroupStart:  {"ncclGroupStart", "i:"},
	ncclGroupEnd:    {"ncclGroupEnd", "i:"},
	ncclSend:        {"ncclSend", "i:pziipp"},
	ncclReceive:     {"ncclRecv", "i:pziipp"},
	ncclAllGather:   {"ncclAllGather", "i:ppzipp"},
	ncclErrorString: {"ncclGetErrorString", "p:i"},
	ncclLastError:   {"ncclGetLastError", "p:p"},
}

const (
	ncclInProgress, ncclFloat32 = 7, 7
	// leastNCCL is that of the RCCL which comes with the oldest HIP that we take.
	leastNCCL = 21800
)

// NCCLSymbols lists the functions that are bound.
func NCCLSymbols() (symbols []string) {
	for _, f := range ncclFunctions {
		symbols = append(symbols, f.symbol)
	}
	return symbols
}

// A UniqueID is what the ranks of one communicator find each other by.
type UniqueID struct{ Bytes [128]byte }

// An ncclConfig is the start of ncclConfig_t. The library gives what came after its version the defaults.
type ncclConfig struct {
	size                  uint64
	magic, version        uint32
	blocking, clusterSize int32
}

var nonblocking = ncclConfig{size: uint64(unsafe.Sizeof(ncclConfig{})), magic: 0xcafebeef, version: 21400, clusterSize: math.MinInt32}

// A Message is Count floats on a card, which go to a peer or come from it.
type Message struct {
	Peer, Count int
	Address     uint64
}

// NCCL is that library, or RCCL. It is never unloaded. Its communicators do not block: after
// a call on one, [NCCL.Busy] must say no before the next, or before more work goes to the stream.
type NCCL struct {
	// Version is 22703 for 2.27.3.
	Version   int
	addresses [len(ncclFunctions)]uintptr
	init      func(communicator *uintptr, size int32, id UniqueID, rank int32, config *ncclConfig) int32
}

// OpenNCCL binds the first of the libraries that loads. If none does, or it is too old, the error is [backend.ErrNoLibrary].
func OpenNCCL(libraries []string) (*NCCL, error) {
	n := new(NCCL)
	path, err := bindFirst(libraries, NCCLSymbols(), n.addresses[:], backend.ErrNoLibrary)
	if err != nil {
		return nil, err
	}
	var version int32
	if err := n.call(ncclGetVersion, uintptr(unsafe.Pointer(&version))); err != nil {
		return nil, err
	}
	if n.Version = int(version); n.Version < leastNCCL {
		return nil, fmt.Errorf("%w, since %s is version %s, and %s is needed", backend.ErrNoLibrary, path, spellNCCL(n.Version), spellNCCL(leastNCCL))
	}
	dynlib.Register(&n.init, n.addresses[ncclInit])
	return n, nil
}

func spellNCCL(version int) string {
	return fmt.Sprintf("%d.%d.%d", version/10000, version/100%100, version%100)
}

//go:uintptrescapes
func (n *NCCL) call(f ncclFunction, args ...uintptr) error {
	return n.explain(ncclFunctions[f].symbol, int32(dynlib.Call(n.addresses[f], args...)))
}

// explain adds the library's last warning, since its codes say little.
func (n *NCCL) explain(what string, code int32) error {
	if code == 0 || code == ncclInProgress {
		return nil
	}
	err := &backend.DriverError{Call: what, Code: int(code), Name: stringAt(dynlib.Call(n.addresses[ncclErrorString], uintptr(code)))}
	if warning := strings.TrimSpace(stringAt(dynlib.Call(n.addresses[ncclLastError], 0))); warning != "" {
		return fmt.Errorf("%w; the last warning was: %s", err, warning)
	}
	return err
}

// NewID also starts the listener through which the ranks meet.
func (n *NCCL) NewID() (id UniqueID, err error) {
	err = n.call(ncclGetUniqueID, uintptr(unsafe.Pointer(&id)))
	return id, err
}

// Init starts a communicator on the current card. If it sets the handle, even with an error, that must be given back.
func (n *NCCL) Init(communicator *uintptr, id UniqueID, rank, size int) error {
	config := nonblocking
	return n.explain(ncclFunctions[ncclInit].symbol, n.init(communicator, int32(size), id, int32(rank), &config))
}

// Busy reports whether the host's part of the last call is still under way, or how the communicator has failed.
func (n *NCCL) Busy(communicator uintptr) (bool, error) {
	var status int32
	if err := n.call(ncclStatus, communicator, uintptr(unsafe.Pointer(&status))); err != nil {
		return false, err
	}
	return status == ncclInProgress, n.explain("the communicator", status)
}

// Exchange queues messages as one group, which belongs to the thread.
func (n *NCCL) Exchange(communicator, stream uintptr, sends, receives []Message) error {
	err := n.call(ncclGroupStart)
	if err != nil {
		return err
	}
	queue := func(f ncclFunction, messages []Message) {
		for _, m := range messages {
			if err == nil {
				err = n.call(f, uintptr(m.Address), uintptr(m.Count), ncclFloat32, uintptr(m.Peer), communicator, stream)
			}
		}
	}
	queue(ncclSend, sends)
	queue(ncclReceive, receives)
	return cmp.Or(err, n.call(ncclGroupEnd))
}

// AllGather queues one in place: count floats from each rank lie one after another from an address on.
func (n *NCCL) AllGather(communicator, stream uintptr, rank int, address uint64, count int) error {
	const floatBytes = 4
	return n.call(ncclAllGather, uintptr(address)+uintptr(floatBytes*rank*count), uintptr(address), uintptr(count), ncclFloat32, communicator, stream)
}

// Destroy gives back a communicator whose transfers are done. It may wait for other ranks, and for the end of its graphs.
func (n *NCCL) Destroy(communicator uintptr) error { return n.call(ncclDestroy, communicator) }

// Abort ends a communicator's transfers, which leaves their data undefined, and gives it back, for which it may wait as Destroy does.
func (n *NCCL) Abort(communicator uintptr) error { return n.call(ncclAbort, communicator) }
