package reward

// diversity gives each reply its mean Jaccard distance from its siblings, over words and pairs
// of words. An empty reply gets 0, and is no one's sibling. A reply with no sibling gets 1.
func (c component) diversity(episodes []Episode) []verdict {
	phrases := make([]map[string]bool, len(episodes))
	for i, e := range episodes {
		phrases[i] = map[string]bool{}
		words := f1Words(c.reply(e))
		for j, word := range words {
			if phrases[i][word] = true; j > 0 {
				phrases[i][words[j-1]+" "+word] = true
			}
		}
	}
	verdicts := make([]verdict, len(episodes))
	for i, own := range phrases {
		if len(own) == 0 {
			continue
		}
		overlap, siblings := 0.0, 0
		for j, other := range phrases {
			if j != i && len(other) > 0 {
				overlap += jaccard(own, other)
				siblings++
			}
		}
		verdicts[i].value = 1 - overlap/float64(max(1, siblings))
	}
	return verdicts
}

func jaccard(a, b map[string]bool) float64 {
	shared := 0
	for phrase := range a {
		if b[phrase] {
			shared++
		}
	}
	return float64(shared) / float64(len(a)+len(b)-shared)
}
