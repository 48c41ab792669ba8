package bundle

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSecretIsFoundAcrossWrites(t *testing.T) {
	const text = "KEY = 'a-long-made-up-secret'"
	for cut := range len(text) {
		guard := &secretGuard{path: "rewards.py", secrets: map[string]string{"JUDGE_KEY": "a-long-made-up-secret"}}
		_, err := guard.Write([]byte(text[:cut]))
		if err == nil {
			_, err = guard.Write([]byte(text[cut:]))
		}
		require.ErrorContains(t, err, "rewards.py holds the value of $JUDGE_KEY")
	}
}
