package cpu

import (
	"encoding/binary"
	"math/bits"
)

// A strip of BF16 compresses to 12 bits a weight, and loses nothing. Each value keeps
// its low byte. Its high byte, which is the sign and seven bits of exponent, becomes
// an index into 16 that suit the matrix. A block of four vectors thus becomes a
// vector of indices and two of low bytes. The few other high bytes are patched in.
const pairVectors, compressedVectors = 4, 3

// exponents is the run of positive high bytes that has indices. The negative ones follow it.
const exponents = 8

// highBytes is the table of indices, repeated to fill any vector.
type highBytes [4][2 * exponents]byte

// A patch corrects one high byte. A strip's list is in order, and ends with a block of −1.
type patch struct {
	block int64  // its offset in the strip
	place uint32 // among the block's high bytes, as the kernels decode them
	flips uint32 // the bits to flip, in each byte
}

// rarePatches is the fewest weights for each patch at which compressing is still faster.
const rarePatches = 256

// blocksInGroup returns the blocks that a strip has for a group of columns.
func (k *kernelSet) blocksInGroup() int {
	return columnGroup / 2 * k.stripRows / (pairVectors * k.lanes)
}

// commonHighBytes judges by a sample. It returns nil if too many weights would need patches.
func commonHighBytes(m stored) *highBytes {
	const runs, runLength, coprime = 128, 64, 37
	var counts [128]int
	length := min(runLength, m.cols)
	for run := range runs {
		first := run*m.rows/runs*m.stride + run*coprime%runs*(m.cols-length)/runs*2
		for i := range length {
			counts[m.data[first+2*i+1]&0x7f]++
		}
	}
	least, most := 0, 0
	for first := range len(counts) - exponents + 1 {
		covered := 0
		for _, count := range counts[first:][:exponents] {
			covered += count
		}
		if covered > most {
			least, most = first, covered
		}
	}
	if (runs*length-most)*rarePatches > runs*length {
		return nil
	}
	table := new(highBytes)
	for i := range table {
		for index := range exponents {
			table[i][index], table[i][exponents+index] = byte(least+index), byte(least+index)|0x80
		}
	}
	return table
}

// compressPiece compresses whole blocks of pairs into a strip from offset on, and appends their patches.
func (w *worker) compressPiece(strip []byte, offset int, pairs []byte, table *highBytes, patches []patch) []patch {
	vectorBytes := 4 * w.lanes
	flips := asBytes(w.halves.take(len(pairs) / 2 / 4))
	w.compressCall = compressCall{dst: &strip[offset], flips: &flips[0], src: &pairs[0], highBytes: table, blocks: len(pairs) / (pairVectors * vectorBytes)}
	w.compress(&w.compressCall)
	word := binary.LittleEndian.Uint64
	for first := 0; first < len(flips); first += 32 {
		run := (*[32]byte)(flips[first:])
		if word(run[:])|word(run[8:])|word(run[16:])|word(run[24:]) == 0 {
			continue
		}
		for i := 0; i < len(run); i += 8 {
			for set := word(run[i:]); set != 0; {
				skipped := bits.TrailingZeros64(set) / 8
				place := first + i + skipped
				block := offset + place/(2*vectorBytes)*compressedVectors*vectorBytes
				patches = append(patches, patch{int64(block), uint32(place % (2 * vectorBytes)), uint32(flips[place]) * 0x01010101})
				set &^= 0xff << (8 * skipped)
			}
		}
	}
	return patches
}
