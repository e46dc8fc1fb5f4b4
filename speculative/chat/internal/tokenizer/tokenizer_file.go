package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// tokenizerFile is tokenizer.json, parsed but not yet checked.
type tokenizerFile struct {
	// sections holds every top-level value but the model.
	sections pyjson.Object
	// modelOptions holds every value of the model but its vocabulary and merges.
	modelOptions pyjson.Object
	vocabulary   []vocabularyEntry
	merges       [][2]string
}

type vocabularyEntry struct {
	token string
	id    int
}

func parseTokenizerFile(text string) (*tokenizerFile, error) {
	file := &tokenizerFile{sections: pyjson.Object{}, modelOptions: pyjson.Object{}}
	c := &jsonCursor{text: text}
	c.object(func(key string) {
		if key == "model" {
			file.readModel(c)
		} else {
			file.sections[key] = c.raw()
		}
	})
	c.expectEnd()
	return file, c.err
}

func (f *tokenizerFile) readModel(c *jsonCursor) {
	c.object(func(key string) {
		switch {
		case key == "vocab" && c.peek() == '{':
			c.object(func(token string) {
				// The clone lets the file's text be collected.
				f.vocabulary = append(f.vocabulary, vocabularyEntry{strings.Clone(token), c.natural()})
			})
		case key == "merges":
			f.merges = make([][2]string, 0, len(f.vocabulary))
			c.list('[', ']', func() { f.merges = append(f.merges, readMerge(c)) })
		default:
			f.modelOptions[key] = c.raw()
		}
	})
}

// readMerge reads either spelling: "left right" or ["left", "right"].
func readMerge(c *jsonCursor) (pair [2]string) {
	if !c.accept('[') {
		pair[0], pair[1], _ = strings.Cut(c.string(), " ")
		return pair
	}
	pair[0] = c.string()
	c.expect(',')
	pair[1] = c.string()
	c.expect(']')
	return pair
}

// component is one stage of the pipeline: a normalizer, pre-tokenizer, model, post-processor or
// decoder.
type component struct {
	kind    string
	options pyjson.Object
}

// eachComponent visits the stages of a section in order. A Sequence lists its stages under
// sequenceKey. Errors name the section and the stage.
func (f *tokenizerFile) eachComponent(section, sequenceKey string, visit func(component) error) error {
	if f.sections[section] == nil {
		return nil
	}
	if err := walkComponents(f.sections[section], sequenceKey, visit); err != nil {
		return fault.In(err, "the %s", section)
	}
	return nil
}

func walkComponents(raw json.RawMessage, sequenceKey string, visit func(component) error) error {
	var options pyjson.Object
	if err := json.Unmarshal(raw, &options); err != nil || options == nil {
		return err
	}
	stage, err := newComponent(options)
	if err != nil {
		return err
	}
	if stage.kind != "Sequence" {
		return visit(stage)
	}
	var children []json.RawMessage
	if err := json.Unmarshal(options[sequenceKey], &children); err != nil {
		return fmt.Errorf("a Sequence needs a list of %s (%w)", sequenceKey, err)
	}
	for _, child := range children {
		if err := walkComponents(child, sequenceKey, visit); err != nil {
			return err
		}
	}
	return nil
}

func newComponent(options pyjson.Object) (component, error) {
	stage := component{options: options}
	if json.Unmarshal(options["type"], &stage.kind) != nil {
		return stage, errors.New("a stage has no type")
	}
	delete(options, "type")
	return stage, nil
}

// decode fills a struct from the options. An option that the struct lacks is an error unless it
// is null, since it might change the tokens.
func (c component) decode(v any) error {
	decoder := json.NewDecoder(bytes.NewReader(c.options.WithoutNulls().Text()))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(v); err != nil {
		return fmt.Errorf("%s has an option that cannot be read (%w)", c.kind, pyjson.InFileTerms(err))
	}
	return nil
}

// pattern is what a Split or Replace stage looks for.
type pattern struct{ String, Regex string }
