package draft

// A suffixIndex is the suffix automaton of a growing text. Adding a token takes
// constant time on average, whatever the text's length.
type suffixIndex struct {
	states   []suffixState
	edges    map[suffixEdge]int32
	whole    int32 // the state of the whole text
	matchEnd int32 // where the longest match last ended, before the text's end
}

// A suffixState stands for the substrings that end at one set of positions.
type suffixState struct {
	length  int32   // of the longest of them
	shorter int32   // the state of its longest suffix that ends at more positions
	end     int32   // the latest of the positions
	tokens  []int32 // those that have an edge from here
}

type suffixEdge struct{ from, token int32 }

// noSuffixState is shorter than state 0, the empty string's.
const noSuffixState = -1

func newSuffixIndex() *suffixIndex {
	return &suffixIndex{states: []suffixState{{shorter: noSuffixState}}, edges: map[suffixEdge]int32{}}
}

func (x *suffixIndex) length() int { return int(x.states[x.whole].length) }

// update adds the tokens of text that the index lacks.
func (x *suffixIndex) update(text []int) {
	for _, token := range text[x.length():] {
		x.add(int32(token))
	}
}

// longestMatch returns the length of the longest suffix that also occurs earlier,
// and the index of the token that followed it there.
func (x *suffixIndex) longestMatch() (length, end int) {
	if x.whole == 0 {
		return 0, 0
	}
	return int(x.states[x.states[x.whole].shorter].length), int(x.matchEnd)
}

func (x *suffixIndex) add(token int32) {
	from, length := x.whole, x.states[x.whole].length+1
	x.whole = x.newState(suffixState{length: length})
	for ; from != noSuffixState && x.edges[suffixEdge{from, token}] == 0; from = x.states[from].shorter {
		x.newEdge(from, token, x.whole)
	}
	var match int32
	if from != noSuffixState {
		match = x.split(from, token)
	}
	x.states[x.whole].shorter, x.matchEnd = match, x.states[match].end

	// Only a long run of one pattern has more repeated suffixes than this. The
	// shortest then keep an earlier end, which is still a true occurrence.
	const mostUpdates = 32
	for i, state := 0, x.whole; i < mostUpdates && state != noSuffixState; i, state = i+1, x.states[state].shorter {
		x.states[state].end = length
	}
}

// split returns a state whose longest string is that of from, plus token.
func (x *suffixIndex) split(from, token int32) int32 {
	old, length := x.edges[suffixEdge{from, token}], x.states[from].length+1
	if x.states[old].length == length {
		return old
	}
	state := x.newState(suffixState{length: length, shorter: x.states[old].shorter, end: x.states[old].end})
	for _, next := range x.states[old].tokens {
		x.newEdge(state, next, x.edges[suffixEdge{old, next}])
	}
	x.states[old].shorter = state
	for ; from != noSuffixState && x.edges[suffixEdge{from, token}] == old; from = x.states[from].shorter {
		x.edges[suffixEdge{from, token}] = state
	}
	return state
}

func (x *suffixIndex) newState(state suffixState) int32 {
	x.states = append(x.states, state)
	return int32(len(x.states) - 1)
}

func (x *suffixIndex) newEdge(from, token, to int32) {
	x.edges[suffixEdge{from, token}] = to
	x.states[from].tokens = append(x.states[from].tokens, token)
}
