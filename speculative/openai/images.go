package openai

import (
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// orImage is for [serving.Object.Parts]. It reads an image in the form of either API, since clients mix them up.
func orImage(readText func(part serving.Object, kind string) string) func(serving.Object, string) chat.Part {
	return func(part serving.Object, kind string) chat.Part {
		if kind != "image_url" && kind != "input_image" {
			return chat.Part{Text: readText(part, kind)}
		}
		part.AllowImage(kind)
		part.Ignore("detail", "uuid") // The model chooses the resolution, and the cache goes by content.
		if part.Has("file_id") {
			part.Unsupported("file_id", "needs storage, which this server lacks; send the image as a data URL")
		}
		if !part.IsObject("image_url") {
			return part.ImageURL("image_url")
		}
		link := part.Child("image_url")
		defer link.Finish()
		link.Ignore("detail")
		return link.ImageURL("url")
	}
}
