package engine

import (
	"errors"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/picture"
)

var errTextOnly = fault.Errorf(errors.ErrUnsupported, "the model takes no images, since its target has no Vision")

// measureImages returns a conversation's images in order, without their positions. It reads only their headers,
// and fails once they take room tokens or more.
func (e *Engine) measureImages(messages []chat.Message, room int) (images []speculative.Image, err error) {
	var files [][]byte
	for _, message := range messages {
		for _, part := range message.Parts {
			if part.Image != nil {
				files = append(files, part.Image)
			}
		}
	}
	limits := e.info.Limits
	switch {
	case len(files) > 0 && e.vision == nil:
		return nil, invalid(e.noVision)
	case len(files) > limits.MaxImages:
		return nil, fault.Errorf(speculative.ErrInvalid, "the conversation has %d images, and the limit is %d", len(files), limits.MaxImages)
	}
	total := 0
	for i, file := range files {
		width, height, err := picture.Size(file)
		if err != nil {
			return nil, invalid(fault.In(err, "image %d", i+1))
		}
		if int64(width)*int64(height) > int64(limits.MaxImagePixels) {
			return nil, fault.Errorf(speculative.ErrInvalid, "image %d has %d by %d pixels, and the limit is %d in all", i+1, width, height, limits.MaxImagePixels)
		}
		tokens := e.vision.Tokens(width, height)
		if total += tokens; total >= room {
			return nil, fault.Errorf(speculative.ErrContextLength, "the images up to number %d take %d tokens, which fills a context of %d", i+1, total, room)
		}
		images = append(images, speculative.NewImage(file, 0, tokens))
	}
	return images, nil
}

// placeImages repeats each placeholder that the template printed for as many tokens as its image takes, and sets that image's position.
func (e *Engine) placeImages(printed []int, images []speculative.Image) (tokens []int, err error) {
	if len(images) == 0 {
		return printed, nil
	}
	placeholder, found := e.vision.Token(), 0
	for _, token := range printed {
		count := 1
		if token == placeholder {
			if found++; found <= len(images) {
				images[found-1].At, count = len(tokens), images[found-1].Tokens
			}
		}
		for range count {
			tokens = append(tokens, token)
		}
	}
	if found != len(images) {
		return nil, fault.Errorf(speculative.ErrInvalid, "the chat template printed the model's image token, %d, %d times for %d images", placeholder, found, len(images))
	}
	return tokens, nil
}

// withFilesOf returns a copy of parts that points at the engine's copy of each file, so that the caller's can be freed.
// It takes those files from the start of images, and also returns the images that remain.
func withFilesOf(images []speculative.Image, parts []chat.Part) ([]chat.Part, []speculative.Image) {
	parts = slices.Clone(parts)
	for i := range parts {
		if parts[i].Image != nil {
			parts[i].Image, images = images[0].File(), images[1:]
		}
	}
	return parts, images
}

// sameImages reports whether two prompts have the same images within so many tokens.
func sameImages(a, b []speculative.Image, tokens int) bool {
	within := func(images []speculative.Image) []speculative.Image {
		return slices.DeleteFunc(slices.Clone(images), func(i speculative.Image) bool { return i.At >= tokens })
	}
	return slices.EqualFunc(within(a), within(b), func(a, b speculative.Image) bool { return a.At == b.At && a.Digest() == b.Digest() })
}
