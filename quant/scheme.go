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

// A Scheme says how a checkpoint stores its quantized matrices. A nil Scheme describes a checkpoint that has none.
//
// Skip lists, such as ignore and exclude, are not read, because published ones are incomplete. A matrix is quantized
// if its tensors are, and those must then agree with the config.
//
// A config may give some modules a scheme of their own. If several entries match a module, one is chosen as its
// makers' tools would:
//
//   - In compressed-tensors' targets, a name wins, then the "re:" pattern that sorts first, then a class.
//   - In GPTQModel's dynamic, the first pattern in the file wins.
//   - In ModelOpt's quantized_layers, the longest name wins.
//   - In Quark's layer_quant_config, a name wins, then the first fnmatch pattern in the file.
//
// Regular expressions are Python's, and match at the start of a name. They may not use \N{...}, and [[:digit:]] is a
// POSIX class. A pattern that cannot be read, or that backtracks for seconds, is an error that names it.
type Scheme struct {
	// The first rule that matches a module applies to it.
	rules  []rule
	method string
}

type rule struct {
	matches matcher // nil matches all
	storage
}

// A storage gives the suffixes of a module's tensors, and says what they hold.
type storage struct {
	format Format
	layout Layout
	codes  string
	// These list alternative names, and the one that exists is used. An input scale may be absent.
	scales, inputScales []string
	// These are empty if the format has no such tensor. groups and shape are optional in a checkpoint.
	global, zeros, groups, shape string
	// With 0, a block spans the matrix.
	blockRows, blockCols int
	divide, reordered    bool
	activations          Activations
	// These are reported for the modules that they concern, so that errors name a tensor.
	unsupported, unsupportedActivations error
}

// inputScaleNames are the usual name of an input scale, and the one that transformers gives it.
var inputScaleNames = []string{"input_scale", "activation_scale"}

// ParseScheme reads the text of a config.json, hf_quant_config.json or quantize_config.json. It returns nil if the
// file describes no quantization. These values of quant_method are supported:
//
//   - compressed-tensors: INT4 by group or row, symmetric or not, with or without weight_g_idx; MXFP4; NVFP4; and
//     FP8 by tensor, row, group or block.
//   - quark: MXFP4, and FP8 by tensor, row or block.
//   - modelopt and modelopt_mixed: NVFP4, W4A16_NVFP4, FP8 by tensor, FP8_PB_WO, and MIXED_PRECISION of those.
//   - fp8: FP8 by block or tensor.
//   - mxfp4: gpt-oss's stacks of experts; see [Scheme.Stack].
//   - awq: INT4 in the gemm layout.
//   - gptq: INT4 as gptq or gptq_v2, with or without desc_act.
//
// Anything else, such as other widths of integer, FP6, E5M2, sparsity or rotations, is unsupported. ParseScheme
// accepts such a config if it is well formed, and the scheme's methods then return [errors.ErrUnsupported].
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

// Reordered reports whether the config allows a group's columns to be scattered, as act-order does. [Matrix.Part]
// may then refuse to cut columns, so check this before you plan how to divide a checkpoint.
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
