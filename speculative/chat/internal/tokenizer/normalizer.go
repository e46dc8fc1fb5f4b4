package tokenizer

// normalizer rewrites the text between added tokens before it is split.
type normalizer []func(string) string

func newNormalizer(file *tokenizerFile) (normalizer, error) {
	var steps normalizer
	err := file.eachComponent("normalizer", "normalizers", func(stage component) error {
		step, err := newNormalizerStep(stage)
		steps = append(steps, step)
		return err
	})
	return steps, err
}

func newNormalizerStep(stage component) (func(string) string, error) {
	switch stage.kind {
	case "NFC":
		return nfc, stage.decode(&struct{}{})
	case "Replace":
		return stage.replacer()
	case "Prepend":
		var options struct{ Prepend string }
		err := stage.decode(&options)
		return func(text string) string { return options.Prepend + text }, err
	}
	return nil, Unsupported("%s", stage.kind)
}

func (n normalizer) apply(text string) string {
	for _, step := range n {
		if text != "" {
			text = step(text)
		}
	}
	return text
}
