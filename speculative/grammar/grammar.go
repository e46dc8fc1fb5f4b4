package grammar

import core "github.com/eaglet/eaglet/speculative/internal/grammar"

// ErrTooComplex reports a grammar that is too large, too deep or too much work to follow. A grammar may have about
// a million nodes. Compiling it, or computing one mask, may take a few tenths of a second. The error can therefore
// also come in the middle of an output.
var ErrTooComplex = core.ErrTooComplex

// A Grammar is a set of outputs. It is immutable, works with any tokenizer, and is safe for concurrent use.
type Grammar core.Grammar

func public(g *core.Grammar, err error) (*Grammar, error) { return (*Grammar)(g), err }

// Schema matches the JSON values that satisfy a JSON Schema, of draft 4 to 2020-12. It is an error if no value
// does.
//
// Local and recursive $ref, allOf, anyOf, oneOf, not, if and OpenAPI's nullable are enforced. Patterns have the
// syntax of ECMA-262, and are not anchored. Annotations, unknown keywords and unknown formats are ignored, as the
// specification requires.
//
// # Unsupported keywords
//
// A keyword that cannot be enforced is never loosened. The error gives its place, and wraps
// [errors.ErrUnsupported]. These are refused:
//
//   - References to other documents, which are never fetched.
//   - $dynamicRef, $recursiveRef, unevaluatedProperties, unevaluatedItems and the keywords of draft 3.
//   - uniqueItems, unless the items come from an enum of about 14 values or fewer.
//   - The formats regex, idn-email and idn-hostname, and any format that would have to be negated.
//   - Rules that compare keys which the schema does not name: a minProperties that needs two such keys, or a
//     negation of their values.
//   - In a pattern: lookbehind, backreferences, \b, flags, and a lookahead that repeats without bound.
//
// # Spelling
//
// The output uses fewer spellings than JSON allows:
//
//   - Properties come in the schema's order, before any that the schema does not name. An unnamed key may repeat.
//   - White space is nothing, one space, or up to two line breaks and 64 spaces or tabs. There is none around the
//     whole value, or before a colon or comma.
//   - An integer has no point or exponent. It fits an int64 unless its bounds say otherwise.
//   - Any other number fits a float64. Under multipleOf it has up to 15 digits and is exact in decimal, though a
//     validator that divides floats may disagree.
//   - Formats leave out rare forms, such as leap seconds, a lower-case t or z, quoted parts of an email address,
//     and Punycode labels.
//
// # Limits
//
// A schema may have 2 MiB and 262,144 JSON values, and may nest 256 deep. Its keywords may combine into 1,024
// alternatives for one value. A multipleOf may be up to about 1,000, not counting trailing zeros. Past these limits
// the error wraps [ErrTooComplex].
func Schema(schema []byte) (*Grammar, error) { return public(core.Schema(schema)) }

// AnyJSON matches any JSON value, with the spelling that [Schema] describes.
func AnyJSON() *Grammar { return (*Grammar)(core.AnyJSON()) }

// Regexp matches the outputs that a pattern matches as a whole. The pattern has the syntax of package regexp, and
// may be 64 KiB long. For a word boundary or a multi-line anchor, the error wraps [errors.ErrUnsupported].
func Regexp(pattern string) (*Grammar, error) { return public(core.Regexp(pattern)) }

// Choice matches any one of the given texts. There may be up to 65,536 of them, with 1 MiB in all.
func Choice(choices ...string) (*Grammar, error) { return public(core.Choice(choices...)) }
