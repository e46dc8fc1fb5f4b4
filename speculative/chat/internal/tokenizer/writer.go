package tokenizer

import (
	"context"
	"fmt"
)

// A Writer makes a prompt of pieces that are each encoded on their own. It does nothing after its first error.
type Writer struct {
	encoder *encoder
	markers map[string]int
	err     error
}

// Write returns the ids of what write gives a writer. Its other arguments are those of [Tokenizer.Encode].
func (t *Tokenizer) Write(ctx context.Context, bare bool, maxTokens int, write func(*Writer) error) ([]int, error) {
	w := &Writer{encoder: t.newEncoder(ctx, &t.plainAdded, maxTokens), markers: map[string]int{}}
	return t.surround(w.encoder, bare, func() error {
		if err := write(w); err != nil {
			return err
		}
		return w.err
	})
}

// Text adds valid UTF-8, in which markers are plain text.
func (w *Writer) Text(pieces ...string) {
	for _, piece := range pieces {
		if w.err == nil && piece != "" {
			w.err = w.encoder.addText(piece)
		}
	}
}

// Marker adds the token of a marker.
func (w *Writer) Marker(marker string) {
	if w.err != nil {
		return
	}
	id, found := w.markers[marker]
	if !found {
		if id, found = w.encoder.tokenizer.MarkerID(marker); !found {
			w.err = fmt.Errorf("the tokenizer has no token for %s", marker)
			return
		}
		w.markers[marker] = id
	}
	w.encoder.ids, w.encoder.started = append(w.encoder.ids, id), true
	w.err = w.encoder.check(0)
}

// Err returns the first error.
func (w *Writer) Err() error { return w.err }
