package safetensors

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/usage"
)

// FuzzOpen checks that the tensors of a file which opens are exactly its data, and read as their shapes say.
func FuzzOpen(f *testing.F) {
	f.Add(sample[8:len(sample)-12], sample[len(sample)-12:])
	f.Add(`{"a":{"dtype":"I64","shape":[1],"data_offsets":[0,8]}}`, "12345678")
	f.Fuzz(func(t *testing.T, header, data string) {
		file, err := Open(save(t, withHeader(header, data)))
		if err != nil {
			require.True(t, usage.Is(err), err)
			return
		}
		defer func() { require.NoError(t, file.Close()) }()
		var stored strings.Builder
		for _, tensor := range file.Tensors {
			_, err := io.Copy(&stored, tensor.Raw())
			require.NoError(t, err)
			values, err := tensor.Floats()
			if !tensor.DType.Readable() {
				require.Error(t, err)
				continue
			}
			require.NoError(t, err)
			count, visited := 1, 0
			for _, n := range tensor.Shape {
				count *= n
			}
			require.NoError(t, tensor.Rows(F32, func(_ int, rows []byte) error {
				visited += len(rows) / 4
				return nil
			}))
			require.Equal(t, []int{count, count}, []int{len(values), visited})
		}
		require.Equal(t, data, stored.String())
	})
}

func TestAHugeHeaderIsRefused(t *testing.T) {
	_, err := Open(save(t, withHeader("{}"+strings.Repeat(" ", maxOwnHeader), "")))
	require.ErrorContains(t, err, "larger than the limit of 16 MiB")
}
