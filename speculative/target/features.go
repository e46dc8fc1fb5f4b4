package target

import (
	"crypto/sha256"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// An imageKey identifies an image in the feature cache. It includes the request's cache key, so that one tenant
// cannot learn from timing what another has sent.
type imageKey struct {
	cacheKey string
	digest   [sha256.Size]byte
}

// features are the vision tower's output, which replaces the embeddings of an image's tokens. They have a row for
// each token from first on.
type features struct {
	key          imageKey
	first, width int
	values       []float32
}

func (f *features) rows(from, to int) []float32 {
	return f.values[(from-f.first)*f.width : (to-f.first)*f.width]
}

// A featureCache keeps all the features of the latest images, and the last rows of many more. A reused prefix ends
// at a page boundary, which may be inside an image. A conversation's next turn then needs only those last rows.
type featureCache struct {
	// bytes bounds the size of whole, and bytes/4 that of tails. Both lists have the oldest entry first.
	bytes        int
	whole, tails []*features
}

const (
	featureBytes = 256 << 20
	tailRows     = 2 * backend.PageSize
)

// find returns features that have all the image's rows from row from on, or nil.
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
