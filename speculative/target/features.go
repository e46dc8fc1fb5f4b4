package target

import (
	"crypto/sha256"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// An imageKey includes the cache key, so that speed tells no tenant what another has sent.
type imageKey struct {
	cacheKey string
	digest   [sha256.Size]byte
}

// features take the place of an image's embeddings. They have a row for each of its tokens from first on.
type features struct {
	key          imageKey
	first, width int
	values       []float32
}

func (f *features) rows(from, to int) []float32 {
	return f.values[(from-f.first)*f.width : (to-f.first)*f.width]
}

// A featureCache keeps the latest images whole, and the last rows of many more. A conversation's next turn
// needs those rows, because a reused prefix ends with a page, or with the one before if the draft lacks that.
type featureCache struct {
	// bytes bounds the whole images, and a quarter as much the tails. Both lists have the oldest first.
	bytes        int
	whole, tails []*features
}

const (
	featureBytes = 256 << 20
	tailRows     = 2 * backend.PageSize
)

// find returns nil unless it has the image's rows from that one on.
func (c *featureCache) find(key imageKey, from int) *features {
	for _, list := range []*[]*features{&c.whole, &c.tails} {
		if i := slices.IndexFunc(*list, func(f *features) bool { return f.key == key && f.first <= from }); i >= 0 {
			found := (*list)[i]
			*list = append(slices.Delete(*list, i, i+1), found)
			return found
		}
	}
	return nil
}

func (c *featureCache) add(f *features) {
	rows := len(f.values) / f.width
	tail := &features{key: f.key, first: max(rows-tailRows, 0), width: f.width}
	tail.values = slices.Clone(f.rows(tail.first, rows))
	c.whole, c.tails = latest(c.whole, f, c.bytes), latest(c.tails, tail, c.bytes/4)
}

// latest adds f to a list, and drops the oldest entries that then do not fit.
func latest(list []*features, f *features, bytes int) []*features {
	list = append(slices.DeleteFunc(list, func(other *features) bool { return other.key == f.key }), f)
	for i, entry := range slices.Backward(list) {
		if bytes -= 4 * len(entry.values); bytes < 0 {
			return slices.Delete(list, 0, i+1)
		}
	}
	return list
}
