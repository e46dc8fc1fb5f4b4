package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
)

// searchLimit bounds how long a failing request reads weights to find the cause.
const searchLimit = 10 * time.Second

// A diagnosis looks for the cause of an error in the weights, on the failing request's own goroutine.
type diagnosis struct {
	sync.Mutex
	modelDir string
	suspects []suspect // the model first
	finding  string    // why logits are not finite; it is cached, since the weights do not change
}

type suspect struct {
	name string
	find func(context.Context) (tensor string, err error)
}

func (d *diagnosis) explain(ctx context.Context, err error) error {
	if len(d.suspects) == 0 || !errors.Is(err, backend.ErrFault) && !errors.Is(err, speculative.ErrNotFinite) {
		return err
	}
	if errors.Is(err, backend.ErrFault) {
		return cmp.Or(d.findCutFile(), err)
	}
	d.Lock()
	defer d.Unlock()
	if d.finding == "" {
		finding := d.search(ctx)
		if ctx.Err() != nil {
			return err
		}
		d.finding = finding
	}
	return fmt.Errorf("%w; %s", err, d.finding)
}

// findCutFile checks whether one of the model's files was truncated. A draft that shares the model's embeddings
// can fault on them, but cannot name the file. Opening the files again reads only their headers.
func (d *diagnosis) findCutFile() error {
	files, err := safetensors.Open(d.modelDir)
	if errors.Is(err, safetensors.ErrTruncated) {
		return err
	} else if err == nil {
		_ = files.Close() // the fault is the error to report
	}
	return nil
}

func (d *diagnosis) search(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, searchLimit)
	defer cancel()
	for _, s := range d.suspects {
		switch tensor, err := s.find(ctx); {
		case err != nil:
			return fmt.Sprintf("the weights of %s may hold NaN or infinity, but could not all be checked (%v)", s.name, err)
		case tensor != "":
			return fmt.Sprintf("tensor %s of %s holds NaN or infinity", tensor, s.name)
		}
	}
	return "the weights are finite, so a value overflowed; cache types bf16 and f32 have more range than f16"
}
