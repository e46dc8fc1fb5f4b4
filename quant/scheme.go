package quant

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// A Scheme says how a checkpoint stores its quantized matrices. A nil Scheme
// describes one that has none.
//
// Published skip lists are incomplete, so they are not read: a matrix is quantized
// if its tensors are, and those must then agree with the config.
type Scheme struct {
	// The first rule that matches a module is its own.
	rules  []rule
	method string
}

type rule struct {
	matches matcher // nil matches all
	storage
}

// A storage names a module's tensors, less the module's own name, and says what they hold.
type storage struct {
	format Format
	layout Layout
	codes  string
	// Of these names, whichever exists counts. An input scale need not.
	scales, inputScales []string
	// These are empty where there is no such tensor. The last two need not exist.
	global, zeros, groups, shape string
	// With 0, a block spans the matrix.
	blockRows, blockCols int
	divide, reordered    bool
	activations          Activations
	// These are reported for the modules that they concern, so that errors name a tensor.
	unsupported, unsupportedActivations error
}

// transformers has the second name.
var inputScaleNames = []string{"input_scale", "activation_scale"}

// ParseScheme reads the text of a config.json, hf_quant_config.json or
// quantize_config.json. It returns nil if that describes no quantization. What is
// well formed but unsupported is reported by the scheme's methods.
func ParseScheme(text []byte) (*Scheme, error) {
	var file struct {
		Config json.RawMessage `json:"quantization_config"`
		Text   struct {
			Config json.RawMessage `json:"quantization_config"`
		} `json:"text_config"`
	}
	var own struct {
		ModelOpt json.RawMessage `json:"quantization"`
		GPTQBits pyjson.Count    `json:"bits"`
	}
	var keys pyjson.Object
	text = pyjson.Standard(text)
	err := cmp.Or(pyjson.Unmarshal(text, &keys), pyjson.Unmarshal(text, &file))
	if isModel := keys.Has("model_type") || keys.Has("architectures"); err == nil && !isModel {
		err = keys.Decode(&own) // these mean something only in the exporters' own files
	}
	switch {
	case err != nil:
		return nil, err
	case isSet(file.Config):
		return parseConfig(file.Config, "")
	case isSet(file.Text.Config):
		return parseConfig(file.Text.Config, "")
	case isSet(own.ModelOpt):
		return parseConfig(own.ModelOpt, "modelopt")
	case own.GPTQBits != 0:
		return parseConfig(text, "gptq")
	}
	return nil, nil
}

// Reordered reports whether the config says that a group's columns need not be neighbours, as with act-order.
// [Matrix.Part] may then refuse a cut of columns, so ask before you plan how to divide a checkpoint.
func (s *Scheme) Reordered() bool {
	return s != nil && slices.ContainsFunc(s.rules, func(r rule) bool { return r.reordered })
}

// isSet is false for what is absent, null or an empty object.
func isSet(config json.RawMessage) bool {
	fields, err := orderedFields(config)
	return err != nil || len(fields) > 0
}

// methods has the reader of each quant_method's config.
var methods = map[string]func(config []byte) ([]rule, error){
	"compressed-tensors": compressedTensorsRules, "quark": quarkRules,
	"modelopt": modelOptRules, "modelopt_mixed": modelOptRules, "fp8": fp8Rules, "awq": awqRules, "gptq": gptqRules,
	stackedMXFP4: func([]byte) ([]rule, error) { return nil, nil },
}

// parseConfig assumes the given method if the config names none.
func parseConfig(config []byte, method string) (*Scheme, error) {
	var head struct {
		Method    string `json:"quant_method"`
		Algorithm string `json:"quant_algo"`
	}
	err := json.Unmarshal(config, &head)
	if head.Algorithm != "" {
		method = "modelopt"
	}
	method = cmp.Or(head.Method, method)
	rules := refuseAll("quant_method %q; the known ones are compressed-tensors, quark, modelopt, fp8, mxfp4, awq and gptq", method)
	if read := methods[method]; read != nil && err == nil {
		rules, err = read(config)
	}
	if err != nil {
		return nil, fault.In(pyjson.InFileTerms(err), "quantization_config")
	}
	return &Scheme{rules, method}, nil
}

// Check returns an error if any part of the scheme for weights is unsupported.
func (s *Scheme) Check() error {
	for i := 0; s != nil && i < len(s.rules); i++ {
		if err := s.rules[i].unsupported; err != nil {
			return err
		}
	}
	return nil
}

// storage returns nil if no rule matches.
func (s *Scheme) storage(module string) *storage {
	for i := 0; s != nil && i < len(s.rules); i++ {
		r := &s.rules[i]
		if r.matches == nil {
			return &r.storage
		}
		if matched, err := r.matches(module); err != nil {
			return &storage{codes: r.codes, unsupported: err, unsupportedActivations: err}
		} else if matched {
			return &r.storage
		}
	}
	return nil
}

func unsupported(format string, args ...any) error {
	return fault.Unsupported("a quantization_config that has "+format, args...)
}

func refuse(format string, args ...any) storage {
	return storage{unsupported: unsupported(format, args...)}
}

func refuseAll(format string, args ...any) []rule { return []rule{{storage: refuse(format, args...)}} }

type field struct {
	key   string
	value json.RawMessage
}

// orderedFields lists an object's fields in the file's order, which decides between patterns.
func orderedFields(object json.RawMessage) (fields []field, err error) {
	var values map[string]json.RawMessage
	if len(object) == 0 {
		return nil, nil
	}
	if err := json.Unmarshal(object, &values); err != nil || len(values) == 0 {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, err = decoder.Token()
	for err == nil && decoder.More() {
		key, _ := decoder.Token() // the object is valid
		f := field{key: fmt.Sprint(key)}
		err = decoder.Decode(&f.value)
		fields = append(fields, f)
	}
	return fields, err
}
