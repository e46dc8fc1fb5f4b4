package template

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

// findImageMarker returns a marker that the template prints once for each image and for nothing else.
func (t *Template) findImageMarker() string {
	with := func(images int) string {
		parts := append(slices.Repeat([]message.Part{{Image: []byte{}}}, images), message.Part{Text: "a"})
		rendered, _ := t.run(context.Background(), map[string]any{"messages": []templateMessage{{Role: "user", Content: partList(parts)}}})
		return rendered
	}
	none, two := with(0), with(2)
	for marker := range t.seal.Markers(two) {
		if t.countMarker(none, marker) == 0 && t.countMarker(two, marker) == 2 {
			return marker
		}
	}
	return ""
}

func (t *Template) countMarker(rendered, marker string) (count int) {
	for found := range t.seal.Markers(rendered) {
		if found == marker {
			count++
		}
	}
	return count
}

func (t *Template) checkTakesImages(messages []message.Message) error {
	if i := slices.IndexFunc(messages, message.Message.HasImage); i >= 0 && t.imageMarker == "" {
		return fault.Unsupported("the image in message %d, with a chat template that never prints any", i)
	}
	return nil
}

// checkImagesPrinted refuses a prompt that lacks an image, as when the template takes them only from the user.
func (t *Template) checkImagesPrinted(messages []message.Message, rendered string) error {
	images := 0
	for _, m := range messages {
		for _, part := range m.Parts {
			if part.IsImage() {
				images++
			}
		}
	}
	if images == 0 {
		return nil
	}
	if printed := t.countMarker(rendered, t.imageMarker); printed != images {
		return fault.Unsupported("images where these messages have them, with a chat template that prints %d of the %d", printed, images)
	}
	return nil
}
