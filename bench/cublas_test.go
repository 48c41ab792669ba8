package bench

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/kernels"
)

// The GPU is the emulator, cuBLAS is its stand-in, and the times that decide for that are made up.

func TestWorkThatUsedCuBLASSaysSoAndCanBeRepeatedWithout(t *testing.T) {
	o, _ := tiny(t, "cuda")
	emulator.UseCuBLAS(t)
	emulator.SetTimes(t, map[string]float64{"cublas": 0.1})
	o.Work, o.Steps, o.CompareCuBLAS = []string{"sft", "decode-one"}, 1, true
	var products []int // before each stage
	report, err := Run(t.Context(), o, func(string) { products = append(products, emulator.TakeCuBLASCounts(t).Products) })
	require.NoError(t, err)
	var got [][2]string
	for _, r := range report.Results {
		got = append(got, [2]string{r.Work, r.Library})
	}
	require.Equal(t, [][2]string{{"sft", "cuBLAS 12.0.0"}, {"sft-no-cublas", ""}, {"decode-one", ""}}, got)
	require.Equal(t, "hone's own kernels", report.Results[1].Matmul)
	require.Positive(t, products[len(products)-2])
	require.Zero(t, products[len(products)-1]+emulator.TakeCuBLASCounts(t).Products)
}

func TestTheMatmulPeakIsOfTheFasterOfCuBLASAndOurs(t *testing.T) {
	emulator.UseCuBLAS(t)
	device, err := kernels.Open("cuda", "bf16")
	require.NoError(t, err)
	defer func() { require.NoError(t, device.Close()) }()
	for milliseconds, want := range map[float64]string{0.5: "cuBLAS 12.0.0 on", 2: "hone's own Linear on"} {
		emulator.UseCuBLAS(t)
		emulator.SetTimes(t, map[string]float64{"cublas": milliseconds})
		products := func(tries int) int {
			emulator.TakeCuBLASCounts(t)
			peak, err := prober{ctx: t.Context(), device: device, tries: tries, side: 128}.matmulPeak()
			require.NoError(t, err)
			require.Contains(t, peak.Method, want)
			require.Equal(t, milliseconds < 1, peak.Independent)
			return emulator.TakeCuBLASCounts(t).Products
		}
		products(1) // fills the cache
		require.Equal(t, milliseconds < 1, products(2) > products(1), "each try is by the one that is named")
	}
}
