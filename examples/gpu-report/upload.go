package main

import (
	"cmp"
	"context"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

func (r *report) timeUploads(ctx context.Context) error {
	r.printf("Loading experts from the host's memory, packing on the card included.\n")
	r.printf("format\tGB\tGB/s\n")
	return r.card.use(func(b backend.Backend) error {
		for _, format := range []quant.Format{quant.BF16, quant.Int4} {
			m := r.maker(b)
			seconds, err := r.seconds(ctx, m, 1, func(int) {
				m.Release()
				for m.Bytes = 0; m.Bytes < r.rotationBytes; {
					m.Experts(format, 1)
				}
			})
			if m.Release(); cmp.Or(err, m.Err) != nil {
				return cmp.Or(err, m.Err)
			}
			r.printf("%s\t%.1f\t%.1f\n", format, float64(m.Bytes)/1e9, float64(m.Bytes)/seconds/1e9)
		}
		return nil
	})
}
