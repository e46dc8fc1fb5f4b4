package paralleltest

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
)

var exchangeParts = []part{
	{"Exchange/whole tensors", allToAll(route{rows: 3, cols: 40})},
	{"Exchange/gaps between rows", allToAll(route{rows: 5, cols: 7, sourceMargin: 3}, route{rows: 4, cols: 33, destinationMargin: 1},
		route{rows: 2, cols: 64, sourceMargin: 4, destinationMargin: 8})},
	{"Exchange/several transfers", allToAll(route{rows: 2, cols: 16}, route{rows: 1, cols: 1}, route{rows: 2, cols: 16},
		route{rows: 1, cols: 9, sourceMargin: 2, destinationMargin: 1}, route{rows: 2, cols: 16})},
	{"Exchange/large", allToAll(route{rows: 70, cols: 7168, sourceMargin: 1})},
	{"Exchange/one way", oneWay},
	{"Exchange/order with other work", orderWithOtherWork},
}

// A route is the shape of a transfer. A margin is the number of rows and columns around the view.
type route struct{ rows, cols, sourceMargin, destinationMargin int }

// unwritten fills what a transfer must not touch.
const unwritten = -12345

// oddities are changed by a transfer that does arithmetic: NaNs with payloads, −0 and a subnormal.
var oddities = []uint32{0x7fc12345, 0xffc00001, 0x7f800001, 0x80000000, 1}

func sampleValues(from, to, index, count int) []float32 {
	values, data := make([]float32, count), sample(from, to, index, 4*count)
	for i := range values {
		bits := binary.LittleEndian.Uint32(data[4*i:])
		if i%2 == 1 && i/2 < len(oddities) {
			bits = oddities[i/2]
		}
		values[i] = math.Float32frombits(bits)
	}
	return values
}

// A frame is a view with a margin around it.
type frame struct {
	whole, view backend.Tensor
	margin      int
}

// image returns the whole frame's values when its view holds these, or with nil, nothing yet.
func (f frame) image(values []float32) []float32 {
	image := slices.Repeat([]float32{unwritten}, f.whole.Rows*f.whole.Cols)
	for row := range len(values) / f.view.Cols {
		copy(image[(row+f.margin)*f.whole.Cols+f.margin:], values[row*f.view.Cols:][:f.view.Cols])
	}
	return image
}

// A device is a probe that holds its backend, and the tensors to free.
type device struct {
	*probe
	tensors []backend.Tensor
}

func (p *probe) onDevice(run func(*device)) {
	p.backend.Lock()
	defer p.backend.Unlock()
	d := &device{probe: p}
	defer func() { p.backend.Free(d.tensors...) }()
	run(d)
	if err := p.backend.Sync(p.ctx); err != nil {
		failf("Sync: %w", err)
	}
}

func (d *device) frame(rows, cols, margin int, values []float32) frame {
	whole := d.backend.Alloc(rows+2*margin, cols+2*margin)
	if whole.Buffer == nil {
		failf("Alloc: %w", d.backend.Sync(d.ctx))
	}
	d.tensors = append(d.tensors, whole)
	f := frame{whole, whole.Slice(margin, margin+rows).Columns(margin, margin+cols), margin}
	d.backend.Write(whole, f.image(values))
	return f
}

func (d *device) exchange(sends, receives []parallel.Transfer) {
	if err := d.Collective.(parallel.Direct).Exchange(sends, receives); err != nil {
		failf("Exchange: %w", err)
	}
}

func (d *device) expect(name string, f frame, values []float32) {
	want := f.image(values)
	got := make([]float32, len(want))
	if err := d.backend.Read(d.ctx, f.whole, got); err != nil {
		failf("reading the %s: %w", name, err)
	}
	for i := range want {
		if got, want := math.Float32bits(got[i]), math.Float32bits(want[i]); got != want {
			failf("the %s of %d by %d has bits %#08x at row %d, column %d, not %#08x",
				name, f.view.Rows, f.view.Cols, got, i/f.whole.Cols-f.margin, i%f.whole.Cols-f.margin, want)
		}
	}
}

// transfer sends along every route to some peers, and receives along it from others, in one Exchange.
func (d *device) transfer(routes []route, to, from []int) {
	var sends, receives []parallel.Transfer
	var checks []func()
	for i, r := range routes {
		for _, peer := range to {
			values := sampleValues(d.Rank(), peer, i, r.rows*r.cols)
			source := d.frame(r.rows, r.cols, r.sourceMargin, values)
			sends = append(sends, parallel.Transfer{Peer: peer, Tensor: source.view})
			checks = append(checks, func() { d.expect("source", source, values) })
		}
		for _, peer := range slices.Backward(from) {
			destination := d.frame(r.rows, r.cols, r.destinationMargin, nil)
			receives = append(receives, parallel.Transfer{Peer: peer, Tensor: destination.view})
			checks = append(checks, func() { d.expect("destination", destination, sampleValues(peer, d.Rank(), i, r.rows*r.cols)) })
		}
	}
	d.exchange(sends, receives)
	for _, check := range checks {
		check()
	}
}

func allToAll(routes ...route) func(*probe) {
	return func(p *probe) {
		p.onDevice(func(d *device) { d.transfer(routes, p.peers(), p.peers()) })
	}
}

// oneWay passes tensors down a pipeline, where a rank's exchanges involve one neighbour each.
func oneWay(p *probe) {
	routes := []route{{rows: 6, cols: 24}}
	p.onDevice(func(d *device) {
		if p.Rank() > 0 {
			d.transfer(routes, nil, []int{p.Rank() - 1})
		}
		if p.Rank() < p.Size()-1 {
			d.transfer(routes, []int{p.Rank() + 1}, nil)
		}
	})
}

// orderWithOtherWork passes values round a ring without a Sync, through two tensors that every step overwrites.
func orderWithOtherWork(p *probe) {
	const rows, cols, steps = 4, 48, 5
	if p.Size() == 1 {
		return
	}
	behind := func(steps int) int { return (p.Rank() + steps*(p.Size()-1)) % p.Size() }
	valuesOf := func(rank int) []float32 { return sampleValues(rank, rank, 0, rows*cols) }
	p.onDevice(func(d *device) {
		out, in := d.frame(rows, cols, 1, nil), d.frame(rows, cols, 2, nil)
		history := []frame{d.frame(rows, cols, 0, valuesOf(p.Rank()))}
		for step := range steps {
			history = append(history, d.frame(rows, cols, 0, nil))
			d.backend.Copy(out.view, history[step].view)
			d.exchange([]parallel.Transfer{{Peer: (p.Rank() + 1) % p.Size(), Tensor: out.view}},
				[]parallel.Transfer{{Peer: behind(1), Tensor: in.view}})
			d.backend.Write(out.whole, out.image(nil))
			d.backend.Copy(history[step+1].view, in.view)
		}
		for step, kept := range history {
			d.expect("copy", kept, valuesOf(behind(step)))
		}
	})
}
