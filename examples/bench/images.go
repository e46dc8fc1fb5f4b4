package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A savedPart is in the form of OpenAI's API, or of transformers.
type savedPart struct {
	Type, Text, Image, URL, Path string
	ImageURL                     json.RawMessage `json:"image_url"`
}

func (p savedPart) read(dir string) (chat.Part, error) {
	if p.Type == "text" {
		return chat.Part{Text: p.Text}, nil
	}
	var link struct{ URL string }
	if json.Unmarshal(p.ImageURL, &link) != nil {
		_ = json.Unmarshal(p.ImageURL, &link.URL) // or it stays empty
	}
	source := cmp.Or(link.URL, p.Image, p.URL, p.Path)
	if p.Type != "image_url" && p.Type != "image" || source == "" {
		return chat.Part{}, fmt.Errorf("a message has a part of type %q, which is neither text nor an image with a path or a data URL", p.Type)
	}
	return readImage(source, dir)
}

// readImage takes a data URL or a path.
func readImage(source, dir string) (part chat.Part, err error) {
	if _, data, found := strings.Cut(source, ";base64,"); found && strings.HasPrefix(source, "data:") {
		if part.Image, err = base64.StdEncoding.DecodeString(data); err != nil {
			err = errors.New("an image is not valid base64")
		}
		return part, err
	}
	if !filepath.IsAbs(source) && !strings.Contains(source, "://") {
		source = filepath.Join(dir, source)
	}
	part.Image, err = cli.ReadImage(source)
	return part, err
}

// addImages puts a list of images before a message's content.
func addImages(m *chat.Message, saved json.RawMessage, dir string) error {
	var sources []string
	if saved != nil && json.Unmarshal(saved, &sources) != nil {
		return errors.New(`"images" must be a list of paths or data URLs`)
	}
	for i, source := range sources {
		image, err := readImage(source, dir)
		if err != nil {
			return err
		}
		if m.Content != "" {
			m.Content, m.Parts = "", []chat.Part{{Text: m.Content}}
		}
		m.Parts = slices.Insert(m.Parts, i, image)
	}
	return nil
}

func hasImage(m chat.Message) bool {
	return slices.ContainsFunc(m.Parts, func(p chat.Part) bool { return p.Image != nil })
}

func (p *prompt) hasImages() bool { return slices.ContainsFunc(p.messages, hasImage) }

// checkImages refuses the measurements that would see only an image's placeholders.
func checkImages() error {
	prompts := allPrompts()
	i := slices.IndexFunc(prompts, (*prompt).hasImages)
	if i >= 0 && (*referenceName != "" || *fromF32 || slices.ContainsFunc(allPeers, func(p *peer) bool { return p.server != "" })) {
		return fmt.Errorf("%s has an image, but peers and divergences are given only tokens", prompts[i].place)
	}
	return nil
}

func (p *prompt) encodeWithImages(e *engine.Engine) error {
	whole, err := e.ChatPrompt(context.Background(), p.messages, chat.TemplateOptions{})
	if err != nil {
		return err
	}
	if p.tokens = whole.Tokens(); *maxPrompt > 0 && len(p.tokens) > *maxPrompt {
		return fmt.Errorf("-max-prompt-tokens cannot cut the %d tokens of a prompt with images", len(p.tokens))
	}
	return nil
}
