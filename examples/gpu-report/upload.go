package main

import (
	"cmp"
	"context"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

func (r *report) timeUploads(ctx context.Context) error {
	r.printf("Loading experts from the host's memory, packing on the card included.\n")
	t := table{"format\tGB\tGB/s"}
	defer r.print(&t)
	return r.card.use(func(b backend.Backend) error {
		for _, format := range []quant.Format{quant.BF16, quant.Int4} {
			m := r.maker(b)
			seconds, err := r.seconds(ctx, m, func() {
				m.Release()
				for m.Bytes = 0; m.Bytes < r.rotationBytes; {
					m.Experts(format, 1)
				}
			})
			if m.Release(); cmp.Or(err, m.Err) != nil {
				return cmp.Or(err, m.Err)
			}
			t.add("%s\t%.1f\t%.1f", format, float64(m.Bytes)/1e9, float64(m.Bytes)/seconds/1e9)
		}
		return nil
	})
}
