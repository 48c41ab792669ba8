package tokenizer

// matcher is a trie that finds added tokens in text. Its zero value finds none.
type matcher struct {
	first [256]*trieNode // an array, because most bytes of a text are tested only here
	nodes int
}

type trieNode struct {
	next    map[byte]*trieNode
	id      int32
	isToken bool
}

// add takes a token that is not empty.
func (m *matcher) add(token string, id int32) {
	if m.first[token[0]] == nil {
		m.first[token[0]] = &trieNode{next: map[byte]*trieNode{}}
	}
	node := m.first[token[0]]
	for _, b := range []byte(token[1:]) {
		if node.next[b] == nil {
			node.next[b] = &trieNode{next: map[byte]*trieNode{}}
			m.nodes++
		}
		node = node.next[b]
	}
	node.id, node.isToken = id, true
}

// cut slices text around its leftmost token, the longest of those that start there.
func (m *matcher) cut(text string) (before string, id int32, after string, found bool) {
	for start := range len(text) {
		node := m.first[text[start]]
		for end := start + 1; node != nil; end++ {
			if node.isToken {
				id, after, found = node.id, text[end:], true
			}
			if end == len(text) {
				break
			}
			node = node.next[text[end]]
		}
		if found {
			return text[:start], id, after, true
		}
	}
	return text, 0, "", false
}
