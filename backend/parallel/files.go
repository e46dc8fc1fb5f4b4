package parallel

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"unsafe"

	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// A checkpointTable holds, by number, the checkpoints that the ranks of one process read their slices from.
type checkpointTable struct {
	checkpoints sync.Map
	evicting    sync.RWMutex
}

// remove returns once no eviction from the checkpoint is running or can start. A failed group cannot release its
// weights first, so their backends may still try to evict.
func (l *checkpointTable) remove(files int) {
	l.evicting.Lock()
	defer l.evicting.Unlock()
	l.checkpoints.Delete(files)
}

// An attachment tells other processes of a checkpoint.
type attachment struct {
	Path        string
	Fingerprint uint32
}

// A place is some of a tensor's bytes. The zero value is nowhere.
type place struct {
	Files  int
	Tensor string
	Bytes  span
}

func (l *checkpointTable) find(p place) (*safetensors.Checkpoint, []byte, error) {
	if found, ok := l.checkpoints.Load(p.Files); ok {
		checkpoint := found.(*safetensors.Checkpoint)
		if t, _ := checkpoint.Tensor(p.Tensor); p.Bytes.To <= len(t.Data) {
			return checkpoint, t.Data[p.Bytes.From:p.Bytes.To:p.Bytes.To], nil
		}
	}
	return nil, nil, fmt.Errorf("tensor %s is not in this rank's files", p.Tensor)
}

func (l *checkpointTable) restore(m quant.Matrix, places [5]place) (_ quant.Matrix, err error) {
	for i, field := range fieldsOf(&m) {
		if places[i].Files != none && err == nil {
			_, *field, err = l.find(places[i])
		}
	}
	return m, err
}

// evict lets the pages of a matrix that was copied leave the process.
func (l *checkpointTable) evict(places [5]place) {
	for _, p := range places {
		if _, data, err := l.find(p); err == nil {
			l.evictFrom(p.Files, data)
		}
	}
}

// evictFrom may be called from any goroutine.
func (l *checkpointTable) evictFrom(files int, data []byte) {
	l.evicting.RLock()
	defer l.evicting.RUnlock()
	if found, ok := l.checkpoints.Load(files); ok {
		found.(*safetensors.Checkpoint).Evict(safetensors.Tensor{Data: data})
	}
}

// fingerprint hashes every tensor's description, and samples of its data. The samples are needed because two versions
// of one model have the same descriptions.
func fingerprint(c *safetensors.Checkpoint) uint32 {
	const samples, sampleBytes = 256, 256
	sum, names := crc32.NewIEEE(), c.Names()
	for i, name := range names {
		t, _ := c.Tensor(name)
		_, _ = fmt.Fprint(sum, name, t.DType, t.Shape) // a hash takes all that it is given
		if i%(len(names)/samples+1) == 0 {
			_, _ = sum.Write(t.Data[:min(len(t.Data), sampleBytes)])
		}
	}
	return sum.Sum32()
}

// files is a checkpoint that a worker has opened for itself.
type files struct {
	*safetensors.Checkpoint
	worker *worker
	id     int
}

func (w *worker) attach(id int, a *attachment) {
	if !w.remote {
		return
	}
	checkpoint, err := safetensors.Open(a.Path)
	if err == nil && fingerprint(checkpoint) != a.Fingerprint {
		err = errors.Join(fmt.Errorf("the tensors in %s differ from rank 0's", a.Path), checkpoint.Close())
	}
	if err != nil {
		w.note(fmt.Errorf("%w; every host needs the same checkpoint at the same path", err))
		return
	}
	f := &files{checkpoint, w, id}
	w.checkpointTable.checkpoints.Store(id, checkpoint)
	w.opened = append(w.opened, f)
	w.keep(id)(f, nil)
}

func (f *files) Release() {
	w := f.worker
	w.checkpointTable.remove(f.id)
	w.opened = slices.DeleteFunc(w.opened, func(other *files) bool { return other == f })
	w.note(f.Close())
}

// An addressIndex finds the tensor of a checkpoint that lies at an address. With it, rank 0 can tell other ranks where
// some bytes are instead of sending them.
type addressIndex struct {
	handle
	regions []region
}

type region struct {
	tensor     string
	start, end uintptr
}

func addressOf(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

func regionsOf(c *safetensors.Checkpoint) (regions []region) {
	for _, name := range c.Names() {
		if t, _ := c.Tensor(name); len(t.Data) > 0 {
			regions = append(regions, region{name, addressOf(t.Data), addressOf(t.Data) + uintptr(len(t.Data))})
		}
	}
	slices.SortFunc(regions, func(a, b region) int { return cmp.Compare(a.start, b.start) })
	return regions
}

func (a *addressIndex) locate(data []byte) (place, bool) {
	start := addressOf(data)
	i, _ := slices.BinarySearchFunc(a.regions, start+1, func(r region, after uintptr) int { return cmp.Compare(r.end, after) })
	if len(data) == 0 || i == len(a.regions) || start < a.regions[i].start || start+uintptr(len(data)) > a.regions[i].end {
		return place{}, false
	}
	offset := int(start - a.regions[i].start)
	return place{a.id, a.regions[i].tensor, span{offset, offset + len(data)}}, true
}

// Release waits for the ranks, as the checkpoint is about to be unmapped.
func (a *addressIndex) Release() {
	g, id := a.owner, a.id
	if g == nil {
		return
	}
	a.handle.Release()
	g.flush()
	g.indexes = slices.DeleteFunc(g.indexes, func(other *addressIndex) bool { return other == a })
	if g.coordinator != nil {
		g.coordinator.own.checkpointTable.remove(id)
	}
}
