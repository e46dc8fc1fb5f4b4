package picture_test

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha3"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/internal/picture"
)

// pillow is what picture_fixtures.py writes.
type pillow struct {
	Files map[string]struct {
		File, Pixels  []byte
		Width, Height int
		SHA256        string
	}
	Resizes []struct {
		Sizes  [4]int
		SHA256 string
	}
}

func readPillow(t testing.TB) (p pillow) {
	text, err := os.ReadFile("testdata/pillow.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &p))
	return p
}

func digest(p *picture.RGB) string { return fmt.Sprintf("%x", sha256.Sum256(p.Pix)) }

func distance(a, b []byte) (mean float64, most int) {
	for i := range a {
		gap := int(max(a[i], b[i]) - min(a[i], b[i]))
		mean, most = mean+float64(gap), max(most, gap)
	}
	return mean / float64(len(a)), most
}

func TestPixelsArePillows(t *testing.T) {
	for name, want := range readPillow(t).Files {
		t.Run(name, func(t *testing.T) {
			width, height, err := picture.Size(want.File)
			require.NoError(t, err)
			p, err := picture.Decode(want.File)
			require.NoError(t, err)
			require.Equal(t, [4]int{want.Width, want.Height, want.Width, want.Height}, [4]int{width, height, p.Width, p.Height})
			if want.Pixels == nil {
				require.Equal(t, want.SHA256, digest(p))
				return
			}
			// Two inverse DCTs may differ by a level in luma and one in chroma, which is 1.8 in blue.
			mean, most := distance(want.Pixels, p.Pix)
			require.LessOrEqual(t, most, 3)
			require.Less(t, mean, 0.1)
		})
	}
}

func noise(width, height int) *picture.RGB {
	p := &picture.RGB{Width: width, Height: height, Pix: sha3.SumSHAKE128([]byte("eaglet"), 3*width*height)}
	for i, value := range p.Pix {
		p.Pix[i] = byte(min(max(2*int(value)-128, 0), 255))
	}
	return p
}

func TestResizingIsPillowsOnAnyNumberOfThreads(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, want := range readPillow(t).Resizes {
		p := noise(want.Sizes[0], want.Sizes[1])
		for _, threads := range []int{1, 3} {
			runtime.GOMAXPROCS(threads)
			assert.Equal(t, want.SHA256, digest(p.Resize(want.Sizes[2], want.Sizes[3])), want.Sizes)
		}
	}
}

func TestALargeImageIsTurnedInBands(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	const width, height = 1001, 803
	stored := &image.Gray{Pix: noise(width, height).Pix, Stride: width, Rect: image.Rect(0, 0, width, height)}
	var file bytes.Buffer
	require.NoError(t, (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&file, stored))
	small := readPillow(t).Files["PNG, orientation 6"].File
	exif := small[bytes.Index(small, []byte("eXIf"))-4 : bytes.Index(small, []byte("IDAT"))-4]
	p, err := picture.Decode(slices.Insert(file.Bytes(), 33, exif...))
	require.NoError(t, err)
	var clockwise []byte
	for x := range width {
		for y := range height {
			v := stored.GrayAt(x, height-1-y).Y
			clockwise = append(clockwise, v, v, v)
		}
	}
	require.True(t, bytes.Equal(clockwise, p.Pix))
}

// refusal returns the error of Decode, which must cost no memory to speak of.
func refusal(t *testing.T, file []byte) error {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := picture.Decode(file)
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, picture.ErrUnreadable)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	return err
}

func TestACutFileIsFoundWithoutDecoding(t *testing.T) {
	for name, c := range readPillow(t).Files {
		format, _, _ := strings.Cut(name, ",")
		for length := 12; length < len(c.File); length++ {
			_, _, err := picture.Size(c.File[:length:length])
			if err == nil { // only what follows the first frame is missing
				require.True(t, format == "GIF" || strings.HasSuffix(name, "two pictures"), "%s at %d", name, length)
				p, err := picture.Decode(c.File[:length])
				require.NoError(t, err)
				require.Equal(t, c.SHA256, digest(p))
			} else {
				require.EqualError(t, err, "the "+format+" file is cut short", "%s at %d", name, length)
			}
		}
	}
}

func TestOtherFormatsAreNamed(t *testing.T) {
	for file, want := range map[string]string{
		"": "the image is empty", "hello": "unknown format", "RIFF\x00\x00\x00\x00WAVE": "unknown format",
		"\x00\x00\x00\x18ftypheic\x00\x00\x00\x00mif1heic": "HEIC", "\x00\x00\x00\x1cftypavif\x00\x00\x00\x00avifmif1": "AVIF",
		"\x00\x00\x00\x18ftypisom": "MP4", "<?xml version=\"1.0\"?>\n<svg>": "SVG", "%PDF-1.7": "PDF", "BM6\x00": "BMP", "II*\x00": "TIFF",
		"<!DOCTYPE html><html><svg>": "HTML", "iVBORw0KGgo": "base64",
	} {
		_, _, err := picture.Size([]byte(file))
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, refusal(t, []byte(file)), want)
	}
}

// edited overwrites what is offset bytes after a landmark.
func edited(file []byte, landmark string, offset int, with ...byte) []byte {
	file = slices.Clone(file)
	copy(file[bytes.Index(file, []byte(landmark))+offset:], with)
	return file
}

func TestAnAbsurdHeaderIsRefusedWithoutMemory(t *testing.T) {
	files := readPillow(t).Files
	small := files["PNG, paletted"].File
	sides := func(width, height uint32) []byte {
		return edited(small, "IHDR", 4, binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, width), height)...)
	}
	for _, file := range [][]byte{
		sides(40000, 25000), sides(40000, 25000)[:33],
		edited(files["JPEG, flat, gray"].File, "\xff\xc0", 5, 0x61, 0xa8, 0x9c, 0x40),
		edited(files["GIF, plain"].File, "GIF", 6, 0x40, 0x9c, 0xa8, 0x61),
		edited(files["WebP, lossy, transparent"].File, "VP8X", 12, 0x3f, 0x9c, 0, 0xa7, 0x61, 0),
	} {
		width, height, err := picture.Size(file)
		require.NoError(t, err)
		require.Equal(t, [2]int{40000, 25000}, [2]int{width, height})
		require.ErrorContains(t, refusal(t, file), "claims 40000 by 25000 pixels")
	}
	require.ErrorContains(t, refusal(t, sides(1, 1<<21)), "claims 1 by 2097152 pixels")
	require.ErrorContains(t, refusal(t, sides(0, 5)), "has no pixels")
	require.ErrorContains(t, refusal(t, sides(1<<31, 1<<31)), "damaged")
	// A frame cannot hide behind a small canvas.
	require.ErrorContains(t, refusal(t, edited(files["WebP, lossy, transparent"].File, "\x9d\x01\x2a", 3, 0xff, 0x3f, 0xff, 0x3f)), "does not fit")
}

func TestUnusualAndDamagedFilesSayWhy(t *testing.T) {
	files := readPillow(t).Files
	gray, progressive := files["JPEG, flat, gray"].File, files["JPEG, flat, progressive"].File
	end, lastScan := len(progressive)-2, bytes.LastIndex(progressive, []byte("\xff\xda"))
	for want, file := range map[string][]byte{
		"arithmetic-coded":   edited(gray, "\xff\xc0", 1, 0xc9),
		"12 bits":            edited(gray, "\xff\xc0", 4, 12),
		"subsampling":        edited(gray, "\xff\xc0", 11, 0x33),
		"more than 64 scans": slices.Insert(progressive, end, bytes.Repeat(progressive[lastScan:end], 64)...),
	} {
		err := refusal(t, file)
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}
	assert.EqualError(t, refusal(t, edited(files["PNG, paletted"].File, "PLTE", 4, 1, 2, 3)), "the PNG file is damaged (invalid checksum)")
}

func FuzzAFileIsDecodedAtItsSizeOrRefused(f *testing.F) {
	for _, c := range readPillow(f).Files {
		f.Add(c.File)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		width, height, sizeErr := picture.Size(file)
		if int64(width)*int64(height) > 1<<16 {
			return
		}
		p, err := picture.Decode(file)
		if err != nil {
			require.ErrorIs(t, err, picture.ErrUnreadable)
			return
		}
		require.NoError(t, sizeErr)
		require.Equal(t, [3]int{width, height, 3 * width * height}, [3]int{p.Width, p.Height, len(p.Pix)})
		p.Resize(1+len(file)%40, 1+len(file)%23)
	})
}
