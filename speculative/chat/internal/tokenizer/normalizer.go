package tokenizer

import (
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
)

// normalizer rewrites the text between added tokens before it is split.
type normalizer struct{ rewrites }

func (n *normalizer) add(stage component) error {
	switch stage.kind {
	case "NFC":
		n.push(nfc)
		return stage.decode(&struct{}{})
	case "Replace":
		return n.addReplace(stage)
	case "Prepend":
		var options struct{ Prepend string }
		n.push(func(text string) string { return options.Prepend + text })
		return stage.decode(&options)
	}
	return fault.Unsupported("%s", stage.kind)
}

// rewrites are steps that change a text in turn. An empty text stays empty.
type rewrites []func(string) string

func (r *rewrites) push(step func(string) string) { *r = append(*r, step) }

// addReplace adds the Replace stage, which is both a normalizer and a decoder.
func (r *rewrites) addReplace(stage component) error {
	var options struct {
		Pattern pattern
		Content string
	}
	if err := stage.decode(&options); err != nil {
		return err
	}
	if options.Pattern.String == "" {
		return fault.Unsupported("Replace with a Regex or empty pattern")
	}
	r.push(func(text string) string { return strings.ReplaceAll(text, options.Pattern.String, options.Content) })
	return nil
}

func (r rewrites) apply(text string) string {
	for _, step := range r {
		if text != "" {
			text = step(text)
		}
	}
	return text
}
