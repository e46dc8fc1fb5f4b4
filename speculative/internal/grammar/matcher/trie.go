package matcher

import (
	"cmp"
	"slices"
)

// A trie holds tokens by their bytes, in one array. The root is first, and each node's children are
// side by side in order, so that looking them over touches little memory.
type trie []trieNode

type trieNode struct {
	// token is the one that ends here, or noToken. Another with the same bytes has a leaf beside this node.
	token    int32
	first    int32
	children int32
	label    byte
}

const noToken = -1

// newTrie takes tokens that have bytes, sorted by them.
func newTrie(tokens []int32, pieces []string) trie {
	t := trie{{token: noToken}}
	t.fill(0, 0, tokens, pieces)
	return t
}

// fill adds the nodes below a parent, whose depth bytes all the tokens begin with and go on from.
func (t *trie) fill(parent, depth int, tokens []int32, pieces []string) {
	type branch struct {
		node   int
		longer []int32
	}
	var branches []branch
	first := len(*t)
	for len(tokens) > 0 {
		label, ending, count := pieces[tokens[0]][depth], 0, 0
		for ; count < len(tokens) && pieces[tokens[count]][depth] == label; count++ {
			if len(pieces[tokens[count]]) == depth+1 {
				ending++
			}
		}
		if count > ending {
			branches = append(branches, branch{len(*t), tokens[ending:count]})
		}
		if ending == 0 {
			*t = append(*t, trieNode{token: noToken, label: label})
		}
		for _, token := range tokens[:ending] {
			*t = append(*t, trieNode{token: token, label: label})
		}
		tokens = tokens[count:]
	}
	(*t)[parent].first, (*t)[parent].children = int32(first), int32(len(*t)-first)
	for _, b := range branches {
		t.fill(b.node, depth+1, b.longer, pieces)
	}
}

func (t trie) below(n *trieNode) []trieNode { return t[n.first : n.first+n.children] }

// find returns the node of text, or nil.
func (t trie) find(text []byte) *trieNode {
	n := &t[0]
	for _, b := range text {
		children := t.below(n)
		i, found := slices.BinarySearchFunc(children, b, func(child trieNode, b byte) int { return cmp.Compare(child.label, b) })
		if !found {
			return nil
		}
		n = &children[i]
	}
	return n
}
