package cache

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
)

// A prefix identifies a text up to the end of a page, together with its cache key. It is a cryptographic hash, so
// two texts cannot be confused. It stays valid when earlier pages are evicted.
type prefix [sha256.Size]byte

// A prefixChain names each whole page of a text.
type prefixChain struct {
	root  prefix
	pages []prefix
	// Each image is hashed into the page where it begins, since all images have the same placeholder tokens.
	images []speculative.Image
}

func (c *Cache) newChain(key string, images []speculative.Image) prefixChain {
	return prefixChain{root: sha256.Sum256(fmt.Append(nil, c.epoch, " ", key)), images: images}
}

// extend names the pages that text has gained.
func (c *prefixChain) extend(text []int) {
	for count := len(c.pages); (count+1)*backend.PageSize <= len(text); count++ {
		before := c.root
		if count > 0 {
			before = c.pages[count-1]
		}
		data := append(make([]byte, 0, len(before)+4*backend.PageSize), before[:]...)
		for _, token := range text[count*backend.PageSize:][:backend.PageSize] {
			data = binary.LittleEndian.AppendUint32(data, uint32(token))
		}
		for _, image := range c.images {
			if digest := image.Digest(); image.At/backend.PageSize == count {
				data = append(binary.LittleEndian.AppendUint32(data, uint32(image.At)), digest[:]...)
			}
		}
		c.pages = append(c.pages, sha256.Sum256(data))
	}
}
