package picture

import "image"

// Go's decoders stop at planes of luma and chroma. Package image would repeat each chroma sample, and
// take WebP's studio range for JPEG's full one. This file does what libjpeg-turbo and libwebp do.

// planes returns a source that stretches the chroma of each row to the full width, and then converts it.
func planes(m *image.YCbCr, stretch func(out, plane []byte, y int), convert func(row, luma, cb, cr []byte)) source {
	return func() reader {
		cb, cr := make([]byte, m.Rect.Dx()), make([]byte, m.Rect.Dx())
		return func(y int, row []byte) {
			stretch(cb, m.Cb, y)
			stretch(cr, m.Cr, y)
			convert(row, m.Y[y*m.YStride:][:len(cb)], cb, cr)
		}
	}
}

// chromaRows returns the nearest and the second nearest row of a plane, for row y of an image with
// across by down pixels to a sample.
func chromaRows(m *image.YCbCr, plane []byte, y, across, down int) (near, far []byte) {
	width, height := (m.Rect.Dx()+across-1)/across, (m.Rect.Dy()+down-1)/down
	other := y / down
	if down == 2 {
		other = min(max(other-1+2*(y&1), 0), height-1)
	}
	return plane[y/down*m.CStride:][:width], plane[other*m.CStride:][:width]
}

// interpolate doubles a row's width with weights of 3 and 1 along both axes. The biases round the even
// and the odd results, in sixteenths.
func interpolate(out, near, far []byte, evenBias, oddBias uint32) {
	far = far[:len(near)]
	left := 3*uint32(near[0]) + uint32(far[0])
	out[0] = byte((4*left + evenBias) >> 4)
	for x := 1; x < len(near); x++ {
		right := 3*uint32(near[x]) + uint32(far[x])
		out[2*x-1], out[2*x] = byte((3*left+right+oddBias)>>4), byte((left+3*right+evenBias)>>4)
		left = right
	}
	if len(out) == 2*len(near) {
		out[len(out)-1] = byte((4*left + oddBias) >> 4)
	}
}

func jpegStretch(m *image.YCbCr) func(out, plane []byte, y int) {
	ratio := map[image.YCbCrSubsampleRatio]image.Point{
		image.YCbCrSubsampleRatio444: {1, 1}, image.YCbCrSubsampleRatio440: {1, 2}, image.YCbCrSubsampleRatio422: {2, 1},
		image.YCbCrSubsampleRatio420: {2, 2}, image.YCbCrSubsampleRatio411: {4, 1}, image.YCbCrSubsampleRatio410: {4, 2},
	}[m.SubsampleRatio]
	return func(out, plane []byte, y int) {
		switch near, far := chromaRows(m, plane, y, ratio.X, ratio.Y); {
		case ratio == image.Pt(1, 1):
			copy(out, near)
		case ratio == image.Pt(1, 2):
			for x := range out {
				out[x] = byte((3*int(near[x]) + int(far[x]) + 1 + y&1) >> 2)
			}
		case ratio == image.Pt(2, 1) && len(near) > 2:
			interpolate(out, near, near, 4, 8)
		case ratio == image.Pt(2, 2) && len(near) > 2:
			interpolate(out, near, far, 8, 7)
		default:
			for x := range out {
				out[x] = near[x/ratio.X]
			}
		}
	}
}

func interleave(row, red, green, blue []byte) {
	for x := range red {
		row[3*x], row[3*x+1], row[3*x+2] = red[x], green[x], blue[x]
	}
}

// fromFullRange has JFIF's coefficients, times 65536.
func fromFullRange(row, luma, cb, cr []byte) {
	cb, cr = cb[:len(luma)], cr[:len(luma)]
	for x := range luma {
		y, u, v := int32(luma[x])<<16+1<<15, int32(cb[x])-128, int32(cr[x])-128
		out := row[3*x : 3*x+3]
		out[0], out[1], out[2] = clip((y+91881*v)>>16), clip((y-22554*u-46802*v)>>16), clip((y+116130*u)>>16)
	}
}

func webpColors(m *image.YCbCr) source {
	return planes(m, func(out, plane []byte, y int) {
		near, far := chromaRows(m, plane, y, 2, 2)
		interpolate(out, near, far, 8, 8)
	}, fromStudioRange)
}

// fromStudioRange has the coefficients of BT.601, times 16384.
func fromStudioRange(row, luma, cb, cr []byte) {
	cb, cr = cb[:len(luma)], cr[:len(luma)]
	for x := range luma {
		y, u, v := int32(luma[x])*19077>>8, int32(cb[x]), int32(cr[x])
		out := row[3*x : 3*x+3]
		out[0], out[1], out[2] = clip((y+v*26149>>8-14234)>>6), clip((y-u*6419>>8-v*13320>>8+8708)>>6), clip((y+u*33050>>8-17685)>>6)
	}
}
