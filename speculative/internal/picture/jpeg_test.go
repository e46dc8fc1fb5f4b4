package picture_test

import (
	"bytes"
	"errors"
	"image"
	"image/jpeg"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/internal/picture"
)

func TestAWebcamsFrameNeedsNoHuffmanTables(t *testing.T) {
	noise := image.NewRGBA(image.Rect(0, 0, 40, 24))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix) // which cannot fail
	var file bytes.Buffer
	require.NoError(t, jpeg.Encode(&file, noise, nil))
	whole := file.Bytes()
	want, err := picture.Decode(whole)
	require.NoError(t, err)
	got, err := picture.Decode(slices.Concat(whole[:bytes.Index(whole, []byte("\xff\xc4"))], whole[bytes.Index(whole, []byte("\xff\xda")):]))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestRestartMarkersThatGoCannotFollowAreNamed(t *testing.T) {
	const (
		frame  = "\xff\xd8\xff\xc2\x00\x11\x08\x00\x20\x00\x20\x03" + "\x01\x22\x00" + "\x02\x11\x01" + "\x03\x11\x01"
		luma   = "\xff\xda\x00\x08\x01\x01\x00\x01\x3f\x00"
		chroma = "\xff\xda\x00\x08\x01\x02\x00\x01\x3f\x00"
	)
	for scans, refused := range map[string]bool{luma + "\xff\xd0": true, luma + chroma + "\xff\xd0": false} {
		_, _, err := picture.Size([]byte(frame + scans + "\xff\xd9"))
		require.Equal(t, refused, errors.Is(err, errors.ErrUnsupported), err)
	}
}
