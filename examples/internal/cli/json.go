package cli

import "regexp"

// The closing quote is optional, which keeps the search of a cut text linear.
var stringOrWord = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?|[\w.]+`)

// StandardJSON gives each of Python's NaN and Infinity a number that is out of range, to which
// only a field that is read objects.
func StandardJSON(text []byte) []byte {
	return respell(text, map[string]string{"NaN": "1e998", "Infinity": "1e999"})
}

// PythonJSON undoes [StandardJSON].
func PythonJSON(text []byte) []byte {
	return respell(text, map[string]string{"1e998": "NaN", "1e999": "Infinity"})
}

func respell(text []byte, words map[string]string) []byte {
	return stringOrWord.ReplaceAllFunc(text, func(match []byte) []byte {
		if word, ok := words[string(match)]; ok {
			return []byte(word)
		}
		return match
	})
}
