// Package random gives counter-based random numbers: each is a pure function of
// its keys, so a run needs no generator state to resume, and timing changes nothing.
package random

// Hash mixes the keys, in order, into 64 random bits. Each round is SplitMix64's.
func Hash(keys ...uint64) uint64 {
	var h uint64
	for _, key := range keys {
		h += key + 0x9e3779b97f4a7c15
		h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
		h = (h ^ h>>27) * 0x94d049bb133111eb
		h ^= h >> 31
	}
	return h
}

// Uniform returns a number in [0, 1).
func Uniform(keys ...uint64) float32 { return float32(Hash(keys...)>>40) / (1 << 24) }

// Permutation returns 0 to n-1 in a random order.
func Permutation(n int, seed uint64) []int {
	order := make([]int, n)
	for i := range order {
		j := Hash(seed, uint64(i)) % uint64(i+1)
		order[i] = order[j]
		order[j] = i
	}
	return order
}
