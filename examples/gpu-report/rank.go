package main

import (
	"context"
	"errors"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/quant"
)

// A gpu has all the optional interfaces of a card's backend, so that a wrapper hides none.
type gpu interface {
	backend.Backend
	backend.Bounded
	backend.Picker
	backend.VariantRecurrent
	op.Runner
	op.Repeater
	// TimeKernels has each later kernel run by itself, and tells of its time, until it is given nil.
	TimeKernels(each func(name string, seconds float64))
}

// A stocked card runs a hollow checkpoint, and spares a long prompt most of its attention.
type stocked struct {
	gpu
	stock *madeup.Stock
	// While it is greeting, it reads zeros as an [absent] rank does, since ranks compare their arithmetic.
	greeting bool
	// echoes counts the launches that stand for exchanges. While it is counting, no routine is replayed, so that it misses none.
	echoes   int
	counting bool
}

func (s *stocked) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if m.Rows > 1 {
		m, opts.Consumed, opts.Evict = s.stock.Matrix(m.Format, m.Rows, m.Cols), nil, nil
	}
	return s.gpu.Load(m, opts)
}

// Plan has a chunk of a prompt see its own pages alone. It still fills them, for the rounds to read.
func (s *stocked) Plan(batch backend.Batch) backend.Plan {
	if len(batch) == 1 && batch[0].New > madeup.BlockRows {
		chunk := batch[0]
		chunk.Pages, chunk.Committed = chunk.Pages[chunk.Committed/backend.PageSize:], chunk.Committed%backend.PageSize
		batch = backend.Batch{chunk}
	}
	return s.gpu.Plan(batch)
}

func (s *stocked) Repeat(r op.Routine, work func()) {
	if s.counting {
		work()
	} else {
		s.gpu.Repeat(r, work)
	}
}

// profile runs a round with each kernel timed by itself.
func (s *stocked) profile(round func() error) (t timing, err error) {
	t.kernels, s.echoes, s.counting = map[string]cost{}, 0, true
	s.TimeKernels(func(name string, seconds float64) {
		t.kernels[name] = cost{t.kernels[name].launches + 1, t.kernels[name].seconds + seconds}
	})
	err = round()
	s.TimeKernels(nil)
	t.echoes, s.counting = float64(s.echoes), false
	return t, err
}

func (s *stocked) Read(ctx context.Context, src backend.Tensor, values []float32) error {
	err := s.gpu.Read(ctx, src, values)
	if s.greeting {
		clear(values)
	}
	return err
}

// An echo is the [parallel.Direct] of a card whose peers are [absent]. What it receives is a copy of what it sends.
type echo struct {
	parallel.Collective
	card *stocked
}

func (e echo) Exchange(sends, receives []parallel.Transfer) error {
	for len(receives) > 0 {
		dst := receives[0].Tensor
		// The pieces of an all-gather lie one below the other, and so take one launch.
		for receives = receives[1:]; len(receives) > 0 && follows(receives[0].Tensor, dst); receives = receives[1:] {
			dst.Rows += receives[0].Tensor.Rows
		}
		if e.card.echoes++; len(sends) == 0 || sends[0].Tensor.Cols != dst.Cols {
			e.card.Write(dst, make([]float32, dst.Rows*dst.Cols))
			continue
		}
		rows := make([]int, dst.Rows)
		for i := range rows {
			rows[i] = i % sends[0].Tensor.Rows
		}
		e.card.Gather(dst, sends[0].Tensor, rows)
	}
	return nil
}

func follows(next, t backend.Tensor) bool {
	return next.Buffer == t.Buffer && next.Cols == t.Cols && next.Stride == t.Stride && next.Offset == t.Offset+t.Rows*t.Stride
}

// useRank opens the card as rank 0 of so many, the others being absent, and gives work the group and the card.
func (r *report) useRank(ctx context.Context, count int, work func(group backend.Backend, card *stocked) error) error {
	b, err := r.card.open(r.card.options)
	if err != nil {
		return err
	}
	whole, ok := b.(gpu)
	if !ok {
		return errors.Join(errors.New("the backend is not a card's"), b.Close())
	}
	card := &stocked{gpu: whole, stock: r.stock()}
	if count == 1 {
		return errors.Join(work(card, card), card.Close())
	}
	var ranks []parallel.Rank
	for i, c := range parallel.InProcess(count) {
		if i == 0 {
			ranks = append(ranks, parallel.Rank{Backend: card, Collective: echo{c, card}})
		} else {
			ranks = append(ranks, parallel.Rank{Backend: &absent{ops: card.Ops()}, Collective: silent{c}})
		}
	}
	card.greeting = true
	group, err := parallel.New(ctx, parallel.Options{Layout: parallel.Layout{Tensor: count}}, ranks...)
	if card.greeting = false; err != nil {
		return err
	}
	return errors.Join(work(group, card), group.Close())
}
