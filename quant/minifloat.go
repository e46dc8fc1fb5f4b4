package quant

import "math"

const (
	e2m1Largest, e4m3Largest = 6, 448
	e4m3NaN, e8m0NaN         = 0x7f, 0xff

	signBit, infinityBits = 1 << 31, 0x7f800000
	mantissaBits, bias    = 23, 127 // of a float32
)

var (
	e2m1Values = [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, math.Float32frombits(signBit), -0.5, -1, -1.5, -2, -3, -4, -6}
	e4m3Values = listE4M3()
)

func listE4M3() (values [256]float32) {
	for code := range e4m3NaN {
		exponent, mantissa := code>>3, float64(code&7)
		if exponent > 0 {
			mantissa += 8
		}
		value := float32(math.Ldexp(mantissa, max(exponent, 1)-10))
		values[code], values[0x80|code] = value, -value
	}
	values[e4m3NaN], values[0x80|e4m3NaN] = float32(math.NaN()), float32(math.NaN())
	return values
}

func e8m0Value(code byte) float32 {
	if code == e8m0NaN {
		return float32(math.NaN())
	}
	return math.Float32frombits(max(uint32(code)<<mantissaBits, 1<<(mantissaBits-1))) // code 0 is subnormal
}

// e2m1Code saturates, and has no code for NaN: the group's scale must show that.
func e2m1Code(value float32) byte {
	return nearestCode(value, e2m1Largest, 1, 0) | byte(math.Float32bits(value)>>31<<3)
}

func e4m3Code(value float32) byte {
	if magnitudeBits(value) >= infinityBits {
		return e4m3NaN
	}
	return nearestCode(value, e4m3Largest, 3, -6) | byte(math.Float32bits(value)>>31<<7)
}

// nearestCode rounds a magnitude to a small float, ties to even. Adding a power of
// two whose last bit is the small float's step lets the processor do the rounding.
func nearestCode(value, largest float32, mantissa, leastExponent int32) byte {
	bits := min(magnitudeBits(value), math.Float32bits(largest))
	exponent := max(int32(bits>>mantissaBits)-bias, leastExponent)
	power := uint32(exponent-mantissa+mantissaBits+bias) << mantissaBits
	steps := math.Float32bits(math.Float32frombits(bits)+math.Float32frombits(power)) - power
	return byte(int32(steps) + (exponent-leastExponent)<<mantissa)
}

func magnitudeBits(value float32) uint32 { return math.Float32bits(value) &^ signBit }

// largestMagnitude is NaN if any value is.
func largestMagnitude(values []float32) float32 {
	var largest uint32
	for _, value := range values {
		largest = max(largest, magnitudeBits(value))
	}
	return math.Float32frombits(largest)
}
