package main

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/nccl"
	"github.com/eaglet/eaglet/backend/parallel"
)

var errOneCard = errors.New("there is no second card with this chip")

// A link is the way that tensors take from one card to another.
type link string

const (
	throughHost link = "through the host"
	overNCCL    link = "over NCCL"
)

// ranks returns how many cards work together: a power of two, as the checked model can be split by no other.
func (r *report) ranks() int {
	return min(1<<(bits.Len(uint(1+len(r.card.peers)))-1), r.mostRanks)
}

// eachLink passes over NCCL if the library is missing, unless a flag has named it.
func (r *report) eachLink(work func(link) error) error {
	err := work(throughHost)
	if r.lacksNCCL {
		return err
	}
	direct := work(overNCCL)
	if r.lacksNCCL = r.nccl.Library == "" && errors.Is(direct, backend.ErrNoLibrary); r.lacksNCCL {
		r.printf("NCCL IS NOT CHECKED: %v\n", direct)
		return err
	}
	return errors.Join(err, direct)
}

// openRanks opens the card under test as rank 0, and its peers as the others.
func (r *report) openRanks(ctx context.Context, count int, l link) (ranks []parallel.Rank, err error) {
	const connectLimit = 2 * time.Minute
	for i, collective := range parallel.InProcess(count) {
		options := r.card.options
		if i > 0 {
			options.Device = r.card.peers[i-1]
		}
		b, err := r.card.open(options)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("card %d: %w", options.Device, err), closeRanks(ranks))
		}
		ranks = append(ranks, parallel.Rank{Backend: b, Collective: collective})
	}
	if l == throughHost {
		return ranks, nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	connected, err := nccl.Connect(ctx, r.nccl, ranks...)
	if err != nil {
		return nil, errors.Join(err, closeRanks(ranks))
	}
	return connected, nil
}

func closeRanks(ranks []parallel.Rank) (err error) {
	for _, rank := range ranks {
		err = errors.Join(err, rank.Collective.Close(), rank.Backend.Close())
	}
	return err
}

// group is the rig of the cards that a layout takes.
func (r *report) group(ctx context.Context, layout parallel.Layout, l link) rig {
	if layout.Ranks() == 1 {
		return r.card.rig
	}
	const pieceTokens = 8 // so that a chunk of the prompt goes through the stages in several pieces
	return func(watch *router, work func(backend.Backend) error) error {
		ranks, err := r.openRanks(ctx, layout.Ranks(), l)
		if err != nil {
			return err
		}
		ranks[0].Backend = watch.over(ranks[0].Backend)
		b, err := parallel.New(ctx, parallel.Options{Layout: layout, PieceTokens: pieceTokens}, ranks...)
		if err != nil {
			return err
		}
		return errors.Join(work(b), b.Close())
	}
}
