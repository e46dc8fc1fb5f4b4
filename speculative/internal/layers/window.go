package layers

import (
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// slidingKind is the entry in layer_types of a layer with a sliding window.
const slidingKind = "sliding_attention"

// A WindowRule says which layers an architecture gives a sliding window.
type WindowRule int

const (
	// ListedWindows are in the layers that layer_types names, if sliding_window is set.
	ListedWindows WindowRule = iota
	// CacheWindows are listed too, but without layer_types they are in every layer unless use_sliding_window
	// is false. Such an architecture has no window of its own, yet transformers' cache drops the older keys.
	CacheWindows
	// QwenWindows need use_sliding_window. Without layer_types, they start at layer max_window_layers.
	QwenWindows
	// QwenMoEWindows need use_sliding_window, and are then in every layer.
	QwenMoEWindows
)

// refuseWindow names the keys that give some layer a window shorter than the context.
func (c Config) refuseWindow(file pyjson.Object) error {
	size, cause, err := c.window(file)
	if err != nil || cause == "" || size <= 0 || size >= c.MaxPositions {
		return err
	}
	return fmt.Errorf("%w: attention within a window of %d tokens, which comes from %s", errors.ErrUnsupported, size, cause)
}

// window returns an empty cause if no layer has one.
func (c Config) window(file pyjson.Object) (size pyjson.Count, cause string, err error) {
	keys := struct {
		Size       pyjson.Count `json:"sliding_window"`
		On         bool         `json:"use_sliding_window"`
		FirstLayer pyjson.Count `json:"max_window_layers"`
		Kinds      []string     `json:"layer_types"`
		ChunkSize  pyjson.Count `json:"attention_chunk_size"`
	}{On: c.Windows == CacheWindows, FirstLayer: 28}
	isQwen := c.Windows == QwenWindows || c.Windows == QwenMoEWindows
	if isQwen && !file.IsNull("sliding_window") {
		keys.Size = 4096
	}
	if err := file.Decode(&keys); err != nil {
		return 0, "", err
	}
	if isQwen && !keys.On {
		keys.Size = 0
	}
	switch {
	case c.Windows == QwenMoEWindows && keys.Size > 0:
		return keys.Size, "use_sliding_window and sliding_window", nil
	case slices.Contains(keys.Kinds, slidingKind):
		return keys.Size, `sliding_window and "` + slidingKind + `" in layer_types`, nil
	case keys.Kinds != nil || c.Windows == ListedWindows:
	case c.Windows == QwenWindows:
		if keys.FirstLayer < c.Layers {
			return keys.Size, "use_sliding_window, sliding_window and max_window_layers", nil
		}
	case keys.On && keys.Size > 0:
		return keys.Size, "sliding_window", nil
	default:
		return keys.ChunkSize, "attention_chunk_size", nil
	}
	return 0, "", nil
}
