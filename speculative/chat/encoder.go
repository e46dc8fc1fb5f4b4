package chat

// encoder runs the pipeline for one input: chunks, added tokens, normalizer, normalized added
// tokens, pre-tokenizer, merges.
type encoder struct {
	tokenizer *Tokenizer
	// added is the set of added tokens that the text may produce.
	added *tokenFinder
	ids   []int
	// started turns true once any of the input has been encoded.
	started bool
	work    merger
}

// addSegments emits the tokens among segments, and passes the text between them to addText.
func (e *encoder) addSegments(segments []segment, addText func(string) error) error {
	for _, s := range swallowSpace(segments) {
		if s.token != nil {
			e.ids, e.started = append(e.ids, s.token.ID), true
		} else if s.text != "" {
			if err := addText(s.text); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *encoder) addText(text string) error {
	for _, chunk := range e.tokenizer.chunks(text) {
		if err := e.addSegments(e.added.raw.split(chunk), e.addUnnormalized); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) addUnnormalized(text string) error {
	return e.addSegments(e.added.normalized.split(e.tokenizer.normalizer.apply(text)), e.addNormalized)
}

func (e *encoder) addNormalized(text string) error {
	words, err := e.tokenizer.preTokenizer.split(text, !e.started)
	e.started = true
	for _, word := range words {
		e.ids = e.tokenizer.model.encode(e.ids, word, &e.work)
	}
	return err
}
