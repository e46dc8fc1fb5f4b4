package spectest

// extend returns the hash of a text, given the hash of all but its last value.
func extend(hash uint64, value int) uint64 {
	x := (hash + uint64(value) + 1) * 0xff51afd7ed558ccd
	x = (x ^ x>>33) * 0xc4ceb9fe1a85ec53
	x = (x ^ x>>29) * 0xff51afd7ed558ccd
	return x ^ x>>32
}

func hashText(hash uint64, text []int) uint64 {
	for _, token := range text {
		hash = extend(hash, token)
	}
	return hash
}

// signedUnit turns a hash into a number in [-1, 1).
func signedUnit(hash uint64) float32 { return float32(hash>>40)/(1<<23) - 1 }

// below turns a hash into a number in [0, n).
func below(hash uint64, n int) int { return int(hash % uint64(n)) }

func commonPrefix(a, b []int) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
