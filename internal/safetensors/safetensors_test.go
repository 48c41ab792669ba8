package safetensors

import (
	"encoding/binary"
	"io"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/usage"
)

func withHeader(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

func save(t *testing.T, contents string) string {
	path := filepath.Join(t.TempDir(), "t.safetensors")
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func open(t *testing.T, path string) *File {
	f, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.Close()) })
	return f
}

var sample = withHeader(`{"__metadata__":{"k":"v"},
	"half":{"dtype":"F16","shape":[2],"data_offsets":[8,12]},
	"empty":{"dtype":"F32","shape":[0,3],"data_offsets":[4,4]},
	"brain":{"dtype":"BF16","shape":[1,2],"data_offsets":[4,8]},
	"scalar":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}`,
	"\x00\x00\x20\x41"+"\x80\x3f\x20\xc0"+"\x00\x3e\x01\x00")

func TestReadsEachType(t *testing.T) {
	tensors, metadata, err := ReadFloats(save(t, sample))
	require.NoError(t, err)
	require.Equal(t, map[string]string{"k": "v"}, metadata)
	require.Equal(t, map[string]Floats{
		"scalar": {[]int{}, []float32{10}},
		"empty":  {[]int{0, 3}, []float32{}},
		"brain":  {[]int{1, 2}, []float32{1, -2.5}},
		"half":   {[]int{2}, []float32{1.5, 0x1p-24}},
	}, tensors)
}

func TestEveryCutIsReportedAsSuch(t *testing.T) {
	path := save(t, sample)
	for size := len(sample) - 1; size >= 0; size-- {
		require.NoError(t, os.Truncate(path, int64(size)))
		_, err := Open(path)
		require.ErrorContains(t, err, "truncated", "at %d bytes", size)
	}
}

func TestDamagedFilesAreRefused(t *testing.T) {
	one := func(shape, offsets string) string {
		return withHeader(`{"a":{"dtype":"F32","shape":`+shape+`,"data_offsets":`+offsets+`}}`, "12345678")
	}
	const pair = `{"dtype":"F32","shape":[2],"data_offsets":[0,8]}`
	for _, c := range []struct{ contents, want string }{
		{"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
		{"<!DOCTYPE html>", "not a safetensors file"},
		{withHeader("", ""), "not a JSON object"},
		{withHeader(`{"a":`, ""), "not a JSON object"},
		{withHeader(`{"a":null}`, ""), "needs a dtype"},
		{withHeader(`{"__metadata__":{"k":1}}`, ""), "metadata"},
		{withHeader(`{"a":`+pair+`,"a":`+pair+`}`, "12345678"), "twice"},
		{withHeader(`{"a":`+pair+`,"b":`+pair+`}`, "12345678"), "overlap"},
		{withHeader(`{"a":{"dtype":"I64","shape":[1],"data_offsets":[0,8]}}`, "12345678"), `"I64"`},
		{one("[1]", "[4,8]"), "gap"},
		{one("[1]", "[0,4]"), "4 bytes follow"},
		{one("[3]", "[0,8]"), "takes 12 bytes"},
		{one("[-1,-2]", "[0,8]"), "impossible shape"},
		{one("[4611686018427387906]", "[0,8]"), "impossible shape"},
		{one("[4294967296,4294967296]", "[0,0]"), "impossible shape"},
		{one("[2]", "[-8,0]"), "impossible data_offsets"},
		{one("[2]", "[9223372036854775799,9223372036854775807]"), "impossible data_offsets"},
		{one("[2]", "[0]"), "two data_offsets"},
	} {
		path := save(t, c.contents)
		_, _, err := ReadFloats(path)
		require.ErrorContains(t, err, c.want)
		require.ErrorContains(t, err, path)
		require.True(t, usage.Is(err))
	}
}

func TestFileCutAfterOpeningIsAnError(t *testing.T) {
	path := save(t, sample)
	f := open(t, path)
	require.NoError(t, os.Truncate(path, int64(len(sample)-1)))
	_, err := f.Tensors[len(f.Tensors)-1].Floats()
	require.ErrorIs(t, err, io.EOF)
}

func TestWritesTheFormatInAFixedOrder(t *testing.T) {
	path := save(t, "")
	tensors := map[string]Floats{"b": {nil, []float32{10}}, "a": {[]int{1}, []float32{-2.5}}}
	require.NoError(t, WriteFloats(path, tensors, map[string]string{"k": "v"}))
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, withHeader(`{"__metadata__":{"k":"v"},"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},`+
		`"b":{"dtype":"F32","shape":[],"data_offsets":[4,8]}}     `, "\x00\x00\x20\xc0\x00\x00\x20\x41"), string(got))

	require.ErrorContains(t, WriteFloats(path, map[string]Floats{"a": {[]int{2}, []float32{1}}}, nil), "got 4 bytes")
	require.ErrorContains(t, WriteFloats(path, map[string]Floats{metadataKey: tensors["a"]}, nil), "taken")
}

func TestLargeTensorsComeInChunksOfWholeRows(t *testing.T) {
	const rows, columns = 1100, 1001
	values := make([]float32, rows*columns)
	for i := range values {
		values[i] = float32(i)
	}
	path := save(t, "")
	require.NoError(t, WriteFloats(path, map[string]Floats{"a": {[]int{rows, columns}, values}}, nil))
	tensor := open(t, path).Tensors[0]
	got, err := tensor.Floats()
	require.NoError(t, err)
	require.True(t, string(F32.Append(nil, values)) == string(F32.Append(nil, got)))

	for _, as := range []DType{F32, BF16} {
		var all []byte
		require.NoError(t, tensor.Rows(as, func(firstRow int, data []byte) error {
			require.Equal(t, len(all), firstRow*columns*as.width())
			require.LessOrEqual(t, len(data), chunkElements*as.width())
			all = append(all, data...)
			return nil
		}))
		require.True(t, string(as.Append(nil, values)) == string(all), as)
	}
	require.ErrorIs(t, tensor.Rows(F32, func(int, []byte) error { return io.ErrShortWrite }), io.ErrShortWrite)
}

func TestBF16RoundsTiesToEven(t *testing.T) {
	require.Equal(t, "\x80\x3f\x82\x3f\x81\x3f", string(BF16.Append(nil, []float32{1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1.01p-8})))
}

func TestFiniteSeesEveryPosition(t *testing.T) {
	for dtype, largest := range map[DType]float32{BF16: 0x1.fep127, F16: 65504, F32: math.MaxFloat32} {
		for i := range 7 {
			values := []float32{largest, -largest, 0, 1, -largest, largest, -1}
			require.True(t, dtype.Finite(dtype.Append(nil, values)))
			for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
				values[i] = float32(bad)
				require.False(t, dtype.Finite(dtype.Append(nil, values)), "%s %v", dtype, values)
			}
		}
	}
}
