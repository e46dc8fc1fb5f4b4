package tokenizer

import "unicode"

// Moonshot's tokenizer cuts long texts to spare tiktoken. The cuts change the ids, so they are
// made here too. Both limits count characters.
const (
	kimiMaxChunk = 400_000
	kimiMaxRun   = 25_000
)

// kimiChunks cuts text every kimiMaxChunk characters, and between those cuts wherever a run of
// spaces, or of anything but spaces, would exceed kimiMaxRun.
func kimiChunks(text string) []string {
	var chunks []string
	start, count, run, inSpaces := 0, 0, 0, false
	for at, char := range text {
		// Python's str.isspace includes the four separator controls.
		if isSpace := unicode.IsSpace(char) || '\x1c' <= char && char <= '\x1f'; isSpace != inSpaces {
			inSpaces, run = isSpace, 0
		}
		if run == kimiMaxRun || count > 0 && count%kimiMaxChunk == 0 {
			chunks, start, run = append(chunks, text[start:at]), at, 0
		}
		count, run = count+1, run+1
	}
	return append(chunks, text[start:])
}
