package matcher

// ByteTokenizer has a token for each byte, and no other. Its masks test a grammar against text.
type ByteTokenizer struct{}

func (ByteTokenizer) Vocabulary() int             { return 256 }
func (ByteTokenizer) TokenBytes(id int) []byte    { return []byte{byte(id)} }
func (ByteTokenizer) IsControl(int) bool          { return false }
func (ByteTokenizer) MarkerID(string) (int, bool) { return 0, false }

func (ByteTokenizer) EncodeBare(text string) (ids []int, _ error) {
	for _, b := range []byte(text) {
		ids = append(ids, int(b))
	}
	return ids, nil
}

func (ByteTokenizer) Decode(ids []int) string {
	text := make([]byte, len(ids))
	for i, id := range ids {
		text[i] = byte(id)
	}
	return string(text)
}
